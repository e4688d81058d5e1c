"""The `tilewise-apps` command. It imports the rest only once it knows that they are installed."""

import sys


def main() -> int:
    try:
        from tilewise_apps.command import run

        return run(sys.argv[1:])
    except ModuleNotFoundError as error:
        advice = f"{error.name} is missing; run: pip install 'tilewise[apps]'"
    except KeyboardInterrupt:
        advice = "interrupted"
    print(f"tilewise-apps: error: {advice}", file=sys.stderr)
    return 1


if __name__ == "__main__":
    sys.exit(main())
