import sys

try:
    from bench.engines.cli import main
except ModuleNotFoundError as error:
    print(f"bench: {error}; the benchmark needs the gguf and numpy packages", file=sys.stderr)
    sys.exit(2)

sys.exit(main())
