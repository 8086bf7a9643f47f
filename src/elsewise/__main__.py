from elsewise.cli.main import main

main()
