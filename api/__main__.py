import sys

from varjit.cli import main

sys.exit(main())
