from berkson.cli import main

main()
