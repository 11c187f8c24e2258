from saddlecast._cli import main

main(prog_name="saddlecast")
