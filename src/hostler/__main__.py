from hostler.cli import main

main(prog_name="hostler")
