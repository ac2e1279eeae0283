__version__: str

def run(
    arguments: list[str], program: str | None, fail_on_warning: bool, verbose: bool
) -> tuple[str, str]: ...
