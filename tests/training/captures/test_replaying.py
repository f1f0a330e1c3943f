from ids_daemon import simulation
from ids_daemon.model.file import load_model
from ids_daemon.simulation.compromise import compromise
from ids_daemon.training.captures.evaluation import evaluate_captures


def test_an_evaluation_reads_names_as_a_replay_does(tmp_path):
    with (tmp_path / "tunnel.pcap").open("wb") as file:
        simulation.write_pcap(file, compromise("dns-tunnel", 1), None)
    (tmp_path / "labels.tsv").write_text("file\tclass\tattackers\tvictims\ntunnel.pcap\ttunnel\t*\t*\n")
    result = evaluate_captures(load_model("default"), [tmp_path / "labels.tsv"])
    assert (result["found"], result["named_rightly"], result["stray_alerts"]) == (1, 1, [])
