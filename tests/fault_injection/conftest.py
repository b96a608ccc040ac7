import pytest

from tests.support.fault_harness import FaultHarness, long_form
from tests.support.processes import SERVICES, build_cluster_settings

FAUST_SHORT_FORM = (
    "faust-features-stored",
    "faust-alerting-uncommitted",
    "emptied_under_running",
    "database_failover",
    "added_partitions",
)


def pytest_collection_modifyitems(items):
    """Restrict Faust fault tests to the long form, except those that match `FAUST_SHORT_FORM`."""
    for item in items:
        on_faust = item.get_closest_marker("faults") and "[faust" in item.name
        if on_faust and not any(part in item.name for part in FAUST_SHORT_FORM):
            item.add_marker(long_form)


@pytest.fixture(scope="module", params=["native", "faust"])
def runtime(request):
    return request.param


@pytest.fixture(scope="module")
def shared_cluster(
    request, tmp_path_factory, kafka_server, redis_server, postgres_server, trained_models, runtime
):
    name = request.path.stem
    settings = build_cluster_settings(kafka_server, redis_server, postgres_server, name, runtime)
    with FaultHarness(tmp_path_factory.mktemp(name), trained_models, **settings) as fault_harness:
        for service in SERVICES:
            fault_harness.start(service)
        fault_harness.produce(fault_harness.generate_batch())
        fault_harness.assert_consistent()
        yield fault_harness
        fault_harness.stop(*SERVICES)
        fault_harness.check_logs()


@pytest.fixture
def cluster(shared_cluster):
    """Return the module's running cluster, shared so that each fault also affects earlier tests' tasks."""
    for service in SERVICES:
        if not shared_cluster.list_running(service):
            shared_cluster.start(service)
    return shared_cluster


@pytest.fixture
def new_cluster(tmp_path, kafka_server, redis_server, postgres_server, trained_models, runtime):
    """Yield a new cluster with no service started."""
    settings = build_cluster_settings(kafka_server, redis_server, postgres_server, tmp_path.name, runtime)
    with FaultHarness(tmp_path, trained_models, **settings) as fault_harness:
        yield fault_harness
