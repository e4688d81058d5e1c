from tilewise_command import main

main()
