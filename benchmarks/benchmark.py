"""Times swm_jax against stock transformers on the same work. It needs the `dev` extra.

python benchmarks/benchmark.py RECORDS [--json]
"""

# Each side's process imports this file again. The imports are inside this block, so that it does
# not load the other sides' libraries.
if __name__ == "__main__":
    from speed.command import app
    from swm_jax.interfaces.cli.runner import run

    run(app)
