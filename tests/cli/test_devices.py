def test_each_kind_of_device_is_listed_or_its_absence_explained(glasswork, gpu):
    entries = {x["name"]: x for x in glasswork("devices --json").json["devices"]}
    assert {name.partition(":")[0] for name in entries} == {"cpu", "opencl", "cuda", "reference"}
    assert entries[gpu]["available"]
    assert entries[gpu]["memory_bytes"] > 0
    status, out, _ = glasswork("devices")
    assert status == 0
    assert all(x["description"] in out for x in entries.values())
    assert out.count("not available: ") == sum(not x["available"] for x in entries.values())
    assert "has not yet been run" in out


def test_a_device_that_is_not_there_is_one_message(glasswork, gpu):
    status, out, err = glasswork(f"run m.onnx --device {gpu}77")
    assert (status, out) == (2, "")
    assert err.startswith("Error: there is no device")
