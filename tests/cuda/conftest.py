from tests.cuda.gpu import driver, either_way, gpu, library, separate_launches, torch  # noqa: F401
