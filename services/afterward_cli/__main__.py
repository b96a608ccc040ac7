from afterward_cli.main import main

main()
