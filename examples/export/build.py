"""Exports a small classifier, links it with main.c and runs the program. It needs a C compiler, `cc`."""

import subprocess
import tempfile
from pathlib import Path

import numpy as np

import tracejit

# These are no arguments, so they go into the object file.
WEIGHTS = np.array([[2.0, -1.0, 0.0], [-1.0, 2.0, 0.5]])
BIAS = np.array([0.0, 0.0, 0.75])


@tracejit.jit
def classify(points, temperature):
    scores = (points @ WEIGHTS + BIAS) / temperature
    e = np.exp(scores - scores.max(axis=1, keepdims=True))
    return scores.argmax(axis=1), e.max(axis=1) / e.sum(axis=1)


with tempfile.TemporaryDirectory() as folder:
    classify.lower(tracejit.ShapedArray((3, 2), float), 1.0).compile().export(f"{folder}/classify")
    source = Path(__file__).resolve().with_name("main.c")
    subprocess.run(["cc", "-I.", source, "classify.o", "-lm", "-o", "main"], cwd=folder, check=True)
    print("C:", subprocess.check_output([f"{folder}/main"], text=True).strip())

labels, confidences = classify.__wrapped__(np.array([[1.0, 0.0], [0.0, 1.0], [0.1, 0.1]]), 0.5)
print("NumPy:", *(f"{label} ({confidence:.6f})" for label, confidence in zip(labels, confidences)))
