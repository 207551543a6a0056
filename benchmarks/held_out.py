"""Programs that the compiler is not tuned on, which show how far its speed carries over to new code.

They are kept out of `WORKLOADS`, so the commands that guide tuning never see them. If one of them
does prompt a change to the compiler, move it to the workloads and write a new one in its place.
"""

import numpy as np

from benchmarks.workloads import Workload
from benchmarks.workloads.registry import pick


def genotypes_inputs(rng, size):
    people, sites = pick(size, (60, 40), (800, 600), (4000, 5000))
    genotypes = rng.binomial(2, rng.uniform(0.2, 0.5, sites), (people, sites)).astype(np.int8)
    genotypes[rng.random(genotypes.shape) < 0.02] = -1
    return (genotypes,)


def hardy_weinberg(genotypes):
    """Genetics: each site's allele frequency and chi-square statistic. A missing call is -1."""
    observed = np.array([(genotypes == copies).sum(axis=0) for copies in (0, 1, 2)])
    called = observed.sum(axis=0)
    p = (observed[1] + 2 * observed[2]) / (2 * called)
    expected = called * np.array([(1 - p) ** 2, 2 * p * (1 - p), p**2])
    return p, np.sum((observed - expected) ** 2 / expected, axis=0)


def epidemic_inputs(rng, size):
    regions, days = pick(size, (4, 20), (100, 120), (1500, 365))
    state = np.zeros((4, regions, 9))
    state[0] = rng.uniform(1e4, 1e5, (regions, 9))
    state[2] = rng.uniform(0, 10, (regions, 9))
    return state, rng.uniform(0.2, 2, (9, 9)), 0.04, days


def seir_epidemic(state, contacts, beta, days):
    """Epidemiology: an age-structured SEIR model in each region, by fourth-order Runge-Kutta."""
    population = state.sum(axis=0)

    def rates(y):
        susceptible, exposed, infectious, _ = y
        infections = beta * susceptible * ((infectious / population) @ contacts.T)
        onsets, recoveries = exposed / 5.2, infectious / 7.0
        return np.array([-infections, infections - onsets, onsets - recoveries, recoveries])

    curve = np.zeros(days)
    for day in range(days):
        k1 = rates(state)
        k2 = rates(state + k1 / 2)
        k3 = rates(state + k2 / 2)
        k4 = rates(state + k3)
        state = state + (k1 + 2 * k2 + 2 * k3 + k4) / 6
        curve[day] = state[2].sum()
    return state, curve


def neurons_inputs(rng, size):
    n, steps = pick(size, (30, 40), (400, 300), (1500, 1000))
    return rng.normal(0, 2 / n**0.5, (n, n)), rng.normal(18, 10, (steps, n)), 1.0


def spiking_network(weights, drive, dt):
    """Neuroscience: leaky integrate-and-fire neurons with a refractory period."""
    steps, n = drive.shape
    v = np.full(n, -65.0)
    refractory = np.zeros(n, dtype=int)
    raster = np.zeros((steps, n), dtype=bool)
    for t in range(1, steps):
        synaptic = weights[raster[t - 1]].sum(axis=0)
        v += np.where(refractory > 0, 0.0, dt / 10 * (-65.0 - v + drive[t]) + synaptic)
        fired = v >= -50.0
        v[fired] = -70.0
        refractory = np.where(fired, 3, np.maximum(refractory - 1, 0))
        raster[t] = fired
    return v, raster.mean(axis=0) * 1000 / dt


def speech_inputs(rng, size):
    return rng.normal(0, 0.1, pick(size, 2000, 80_000, 1_600_000)), 16_000, 400, 160, 26


def log_mel_spectrogram(audio, rate, frame, hop, bands):
    """Speech: log energies of overlapping frames in triangular bands on the mel scale."""
    audio = np.append(audio[0], audio[1:] - 0.97 * audio[:-1])
    starts = np.arange(0, len(audio) - frame + 1, hop)
    frames = audio[starts[:, None] + np.arange(frame)] * np.hamming(frame)
    power = np.abs(np.fft.rfft(frames, axis=1)) ** 2 / frame
    edges = 700 * (10 ** (np.linspace(0, 2595 * np.log10(1 + rate / 1400), bands + 2) / 2595) - 1)
    frequencies = np.fft.rfftfreq(frame, 1 / rate)[:, None]
    rising = (frequencies - edges[:-2]) / (edges[1:-1] - edges[:-2])
    falling = (edges[2:] - frequencies) / (edges[2:] - edges[1:-1])
    return np.log(power @ np.maximum(0, np.minimum(rising, falling)) + 1e-10)


def scene_inputs(rng, size):
    height, width, n = pick(size, (18, 24, 4), (150, 200, 8), (600, 800, 16))
    centres = rng.uniform([-2, -1.5, 4], [2, 1.5, 8], (n, 3))
    return centres, rng.uniform(0.4, 1, n), rng.random((n, 3)), height, width


def render_spheres(centres, radii, colours, height, width):
    """Graphics: cast a ray through each pixel, and shade the nearest sphere that it hits."""
    y, x = np.mgrid[:height, :width]
    rays = np.dstack([(x - width / 2) / width, (height / 2 - y) / width, np.ones((height, width))])
    rays /= np.linalg.norm(rays, axis=2, keepdims=True)
    light = np.array([1.0, 1.0, -1.0]) / np.sqrt(3)
    depth = np.full((height, width), np.inf)
    image = np.zeros((height, width, 3))
    for centre, radius, colour in zip(centres, radii, colours):
        along = rays @ centre
        discriminant = along**2 - centre @ centre + radius**2
        distance = along - np.sqrt(np.maximum(discriminant, 0))
        hit = (discriminant > 0) & (distance < depth)
        normals = (rays[hit] * distance[hit, None] - centre) / radius
        image[hit] = colour * (0.1 + 0.9 * np.clip(normals @ light, 0, 1))[:, None]
        depth[hit] = distance[hit]
    return image ** (1 / 2.2)


def tagging_inputs(rng, size):
    tags, length = pick(size, (6, 30), (40, 1500), (120, 10_000))
    start, *transitions = np.log(rng.dirichlet(np.ones(tags), tags + 1))
    emissions = np.log(rng.dirichlet(np.ones(500), tags))
    return start, np.array(transitions), emissions, rng.integers(0, 500, length)


def viterbi(start, transitions, emissions, words):
    """Language: the likeliest tags of a text under a hidden Markov model, and their log probability."""
    score = start + emissions[:, words[0]]
    back = np.zeros((len(words), len(start)), dtype=np.intp)
    for t in range(1, len(words)):
        candidates = score[:, None] + transitions
        back[t] = candidates.argmax(axis=0)
        score = candidates.max(axis=0) + emissions[:, words[t]]
    path = np.empty(len(words), dtype=np.intp)
    path[-1] = score.argmax()
    for t in reversed(range(1, len(words))):
        path[t - 1] = back[t, path[t]]
    return path, score.max()


def truss_inputs(rng, size):
    side = pick(size, 4, 12, 28)
    grid = np.arange(side * side).reshape(side, side)
    ends = [(grid[:-1], grid[1:]), (grid[:, :-1], grid[:, 1:]), (grid[:-1, :-1], grid[1:, 1:])]
    bars = np.concatenate([np.column_stack([a.ravel(), b.ravel()]) for a, b in ends])
    nodes = np.column_stack(np.divmod(grid.ravel(), side)) + rng.uniform(-0.2, 0.2, (grid.size, 2))
    return nodes, bars, rng.uniform(1e7, 2e7, len(bars)), rng.normal(0, 1e3, nodes.size), 2 * side


def truss_forces(nodes, bars, rigidity, loads, n_fixed):
    """Structures: assemble a plane truss's stiffness matrix, and solve for the force in each bar."""
    stiffness = np.zeros((nodes.size, nodes.size))
    span = nodes[bars[:, 1]] - nodes[bars[:, 0]]
    length = np.hypot(span[:, 0], span[:, 1])
    direction = np.hstack([-span, span]) / length[:, None]
    freedoms = 2 * np.repeat(bars, 2, axis=1) + np.array([0, 1, 0, 1])
    for bar in range(len(bars)):
        element = rigidity[bar] / length[bar] * np.outer(direction[bar], direction[bar])
        stiffness[np.ix_(freedoms[bar], freedoms[bar])] += element
    moves = np.zeros(nodes.size)
    moves[n_fixed:] = np.linalg.solve(stiffness[n_fixed:, n_fixed:], loads[n_fixed:])
    return moves, rigidity / length * np.sum(direction * moves[freedoms], axis=1)


def patients_inputs(rng, size):
    n, p = pick(size, (200, 4), (20_000, 10), (400_000, 20))
    return rng.normal(0, 0.2, p), rng.normal(size=(n, p)), rng.exponential(5, n), rng.random(n) < 0.7


def cox_likelihood(beta, covariates, time, died):
    """Medicine: the log partial likelihood of a proportional-hazards model, and its gradient."""
    order = np.argsort(-time)
    x, died = covariates[order], died[order]
    score = x @ beta
    risk = np.exp(score)
    at_risk = np.cumsum(risk)
    expected = np.cumsum(risk[:, None] * x, axis=0) / at_risk[:, None]
    return np.sum((score - np.log(at_risk))[died]), (x - expected)[died].sum(axis=0)


HELD_OUT = {
    function.__name__: Workload("held_out", function, inputs)
    for function, inputs in [
        (hardy_weinberg, genotypes_inputs),
        (seir_epidemic, epidemic_inputs),
        (spiking_network, neurons_inputs),
        (log_mel_spectrogram, speech_inputs),
        (render_spheres, scene_inputs),
        (viterbi, tagging_inputs),
        (truss_forces, truss_inputs),
        (cox_likelihood, patients_inputs),
    ]
}
