from lanewise.cli.main import main

main()
