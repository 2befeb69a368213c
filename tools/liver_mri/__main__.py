"""`python -m liver_mri`."""

from liver_mri.cli.app import main

main()
