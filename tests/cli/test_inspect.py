def test_inspect_prints_a_files_counts(cli):
    model = cli.model([1000, 3000])
    assert cli.json("inspect", model)["peak_bytes"] == 4000
    assert "2 allocations, 0 frees" in cli("inspect", model).stdout
