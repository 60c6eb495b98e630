import pytest

from berkson.engine.storage.cgroups import headrooms

TASK = "/slurm/job_7/step_0"
VERSIONS = {
    2: (f"0::{TASK}", "cgroup2 cgroup2 rw", "memory.max", "memory.current", "max", ""),
    1: (
        f"5:cpu:/other\n4:memory:{TASK}\n0::/",
        "cgroup cgroup rw,memory",
        "memory.limit_in_bytes",
        "memory.usage_in_bytes",
        2**63 - 4096,
        "total_",
    ),
}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("root", ["/", "/slurm/job_7"], ids=["host", "container"])
def test_a_limit_on_the_job_binds_its_steps(tmp_path, version, root):
    membership, mount, limit, usage, no_limit, total = VERSIONS[version]
    job = tmp_path / "fs" / ("slurm/job_7" if root == "/" else "")
    (job / "step_0").mkdir(parents=True)
    (tmp_path / "cgroup").write_text(membership)
    (tmp_path / "mountinfo").write_text(f"30 24 0:26 {root} {tmp_path}/fs rw shared:4 - {mount}\n")
    (job / "step_0" / limit).write_text(f"{no_limit}\n")
    (job / limit).write_text("8000\n")
    (job / usage).write_text("7000\n")
    (job / "memory.stat").write_text(f"anon 1\n{total}active_file 500\n{total}inactive_file 3500\n")
    assert list(headrooms(str(tmp_path))) == [5000]


def test_other_systems_have_no_limit(tmp_path):
    assert not list(headrooms(str(tmp_path)))
