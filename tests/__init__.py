import os

# Here, so that it covers the fuzzers too. Tests of the disk cache turn it on in a directory of their own.
os.environ["TRACEJIT_CACHE_MB"] = "0"
