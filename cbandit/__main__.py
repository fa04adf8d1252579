from cbandit.cli import main

main()
