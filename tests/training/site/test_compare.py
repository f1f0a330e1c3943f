from ids_daemon.training.site.compare import lost_classes


def test_a_class_is_lost_when_a_third_of_its_finds_are():
    before = {"scan": (12, 12), "flood": (12, 12), "slow-dos": (0, 6)}
    assert lost_classes(before, {"scan": (9, 12), "flood": (8, 12), "slow-dos": (0, 6)}) == ["flood"]
