from conformal_core.cli import main

main()
