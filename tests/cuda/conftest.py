from tests.cuda.gpu import driver, gpu, library, torch  # noqa: F401
