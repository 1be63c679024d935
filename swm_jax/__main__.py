from swm_jax.cli.main import main

main()
