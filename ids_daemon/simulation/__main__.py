"""Write generated traffic to a file: python -m ids_daemon.simulation KIND FILE.pcap"""

import click

from ids_daemon.files import whole_output
from ids_daemon.simulation import ATTACKS, ORDINARY, attack_in_traffic, demo, ordinary, write_pcap


@click.command()
@click.argument("kind", type=click.Choice(["sample", *ATTACKS, *ORDINARY]), metavar="KIND")
@click.argument("output", metavar="FILE")
@click.option("--seed", type=click.IntRange(0), default=0, show_default=True)
@click.option("--seconds", type=click.FloatRange(1), default=600, show_default=True, help="For ordinary traffic.")
def main(kind: str, output: str, seed: int, seconds: float) -> None:
    """Write one scenario as a pcap of headers. `sample` is the capture that `replay --sample` reads."""
    if kind == "sample":
        scenario = demo()
    else:
        scenario = attack_in_traffic(kind, seed) if kind in ATTACKS else ordinary(kind, seed, seconds)
    with whole_output(output) as stream:
        write_pcap(stream, scenario)


if __name__ == "__main__":
    main()
