import sys

from tracejit.cli import main

sys.exit(main())
