def test_doctor_says_what_cannot_run_and_why(cli):
    found = cli.json("doctor", *cli.driver(devices=1, no_pools=True))
    assert found["host"]["gpu"] == "Stand-in GPU"
    assert found["allocators"]["cuda-malloc"] == {"available": True, "reason": None}
    assert "not supported" in found["allocators"]["async-pool"]["reason"]
    assert "needs 2 GPUs" in found["suites"]["peer"]["reason"]
    assert found["probes"]["pools"]["result"] == "no"


def test_doctor_names_the_pool_copy_fault(cli):
    text = cli("doctor", *cli.driver(pool_copy_fault=1)).stdout
    assert "CUDA 11.2" in text
    assert "cudaMemcpyPeerAsync" in text
