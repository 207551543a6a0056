from tests.cuda.gpu import driver, gpu  # noqa: F401
