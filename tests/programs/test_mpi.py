"""Open MPI with four ranks, through each of its ways to an RDMA device."""

import re

import pytest

from harness.traffic import bytes_sent

# Around the limits of inline data, one packet, eager messages and pipelined ones.
SIZES = [1, 2, 7, 63, 129, 1000, 4097, 8191, 12289, 65537, 262147, (1 << 20) + 1]
HUGE = 64 << 20

UCX = {"OMPI_MCA_pml": "ucx", "OMPI_MCA_osc": "ucx", "OMPI_MCA_btl": "self",
       "OMPI_MCA_pml_ucx_tls": "any", "OMPI_MCA_pml_ucx_devices": "any",
       "UCX_FENCE_MODE": "weak", "UCX_WARN_UNUSED_ENV_VARS": "n"}
WAYS = {
    "ucx-rc": {**UCX, "UCX_TLS": "rc_v,self"},
    "ucx-ud": {**UCX, "UCX_TLS": "ud_v,self"},
    "ofi": {"OMPI_MCA_pml": "cm", "OMPI_MCA_mtl": "ofi", "OMPI_MCA_osc": "pt2pt",
            "OMPI_MCA_btl": "self", "FI_PROVIDER": "verbs,ofi_rxm"},
    "openib": {"OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "openib,self", "OMPI_MCA_osc": "rdma",
               "OMPI_MCA_btl_openib_allow_ib": 1,
               "OMPI_MCA_btl_openib_warn_no_device_params_found": 0},
}
MPIRUN = ["mpirun", "-n", 4, "--oversubscribe", "--bind-to", "none",
          "--mca", "mpi_yield_when_idle", 1, "--mca", "oob_tcp_if_include", "lo"]


def bytes_checked(result):
    # mpirun says this when its remote shell calls exec sooner than it expected.
    errors = re.sub(r".* plm:rsh: Warning: setpgid\(.*\n", "", result.stderr)
    report = re.fullmatch(r"4 ranks moved (\d+) bytes\n", result.stdout + errors)
    assert report, str(result)
    return int(report[1])


@pytest.mark.parametrize("way", WAYS)
def test_on_one_host(fabric, installation, way):
    fabric.hold()
    sizes = SIZES if way == "ucx-ud" else [*SIZES, HUGE]
    result = fabric.run(*MPIRUN, installation.client("mpi_checks"), *sizes, env=WAYS[way])
    assert bytes_sent(fabric.sandbox) >= bytes_checked(result)


# Debian's openib has no way to connect on Ethernet.
@pytest.mark.parametrize("link, way", [("ib", "ucx-rc"), ("ib", "ofi"), ("ib", "openib"),
                                       ("roce", "ucx-rc"), ("roce", "ofi")])
def test_with_a_host_for_each_rank(sandbox, installation, link, way):
    sandbox.fabric("--link", link).hold()
    on_own_host = ["sh", "-c", 'exec "$0" run --host rank$OMPI_COMM_WORLD_RANK "$@"',
                   installation.command, "--require-traffic"]
    result = sandbox.run(*MPIRUN, *on_own_host, installation.client("mpi_checks"), *SIZES,
                         env=WAYS[way])
    sent = [bytes_sent(sandbox, f"rank{rank}") for rank in range(4)]
    assert sum(sent) >= bytes_checked(result) and min(sent) >= sum(SIZES)


@pytest.mark.parametrize("way", ["ucx-rc", "ofi", "openib"])
def test_in_a_container(sandbox, fabric, installation, way):
    """With a network of loopback alone, a small /dev/shm, and all that confine.cpp takes away."""
    namespaces = ["unshare", "--map-current-user", "--keep-caps", "--mount", "--net"]
    if sandbox.run(*namespaces, "true", check=False).status != 0:
        pytest.skip("this machine allows no user namespaces")
    script = ('mount -t tmpfs -o size=64m shm /dev/shm && ip link set lo up && '
              'exec setpriv --bounding-set=-all --inh-caps=-all --ambient-caps=-all "$@"')
    container = [*namespaces, "sh", "-c", script, "sh", installation.client("confine")]
    # This run starts the broker, which is then confined too.
    holder = sandbox.start(*container, *fabric.command(installation.client("idle")))
    holder.wait_for_output("opened 1")
    result = sandbox.run(*container, *fabric.command(
        *MPIRUN, installation.client("mpi_checks"), *SIZES, HUGE // 4), env=WAYS[way])
    assert bytes_sent(fabric.sandbox) >= bytes_checked(result)
