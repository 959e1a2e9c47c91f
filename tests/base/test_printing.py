import dasksub


def test_a_fitted_model_prints_its_summary_and_keeps_its_repr():
    model = dasksub.LRR(n_clusters=2)
    assert str(model) == "LRR(n_clusters=2)"
    model.fit(dasksub.make_subspaces(100, 20, n_clusters=2)[0])
    first, *facts = str(model).splitlines()
    assert first == repr(model) == "LRR(n_clusters=2)"
    assert ["samples", "100"] in [line.split() for line in facts]
