"""`allocbench doctor`."""

from allocbench.cli import options


def doctor(
    json: options.Json = False,
    devices: options.Devices = None,
    driver: options.OneDriver = None,
) -> None:
    """Say what can run on this host and why not, how the driver behaves, and what adds noise."""
    from allocbench.runner import checkup
    from allocbench.runner.doctor import examine
    from allocbench.text import document

    found = examine(driver, options.parse_devices(devices))
    if json:
        options.print_json(found)
    else:
        document.show(checkup.document(found))
