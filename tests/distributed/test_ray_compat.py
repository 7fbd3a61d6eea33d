"""Ray's internals are still as ray_compat.py expects them, and nothing else uses any."""

import inspect
import re
import signal

from ray._private import node, ray_constants, services, worker
from ray._private.authentication.authentication_token_setup import AuthenticationTokenLoader
from ray.train.torch import TorchTrainer

from raytrain.distributed import ray_compat
from raytrain.io.process import environment, restoring_handler
from tests.support import ROOT


def test_only_one_file_uses_rays_internals_and_none_a_mock_or_a_command_line():
    pattern = r"\bray\b[\w.]*\._[a-z]|from ray\S* import .*\b_[a-zA-Z]|unittest|cmdline"
    sources = (ROOT / "raytrain").rglob("*.py")
    users = [file.name for file in sources if re.search(pattern, file.read_text(encoding="utf-8"))]
    assert users == ["ray_compat.py"]


def test_a_head_starts_its_dashboard_and_autoscaler_through_the_methods_that_are_replaced():
    source = inspect.getsource(node.Node.start_head_processes)
    assert "self.start_api_server(" in source
    assert "self.start_monitor()" in source
    assert "self._webui_url" in inspect.getsource(node.Node.start_api_server)
    original = node.Node.start_monitor
    with ray_compat.starting_alone(process_group=0):
        assert node.Node.start_monitor is not original
    assert node.Node.start_monitor is original


def test_a_ray_that_was_imported_earlier_still_listens_on_loopback(monkeypatch):
    monkeypatch.setattr(ray_constants, "ENABLE_RAY_CLUSTER", True)
    with ray_compat.starting_alone(process_group=0):
        assert services.get_node_ip_address() == "127.0.0.1"


def test_a_new_token_is_read_only_after_the_old_one_is_forgotten():
    def header_with(token):
        with environment({"RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": token}):
            return str(AuthenticationTokenLoader.instance().get_token_for_http_header(True))

    ray_compat.forget_token()
    try:
        assert "first" in header_with("first")
        assert "first" in header_with("second")
        ray_compat.forget_token()
        assert "second" in header_with("second")
    finally:
        ray_compat.forget_token()


def test_ray_sets_its_sigterm_handler_through_the_function_that_is_replaced():
    assert "ray._private.utils.set_sigterm_handler(" in inspect.getsource(worker.init)
    with restoring_handler(signal.SIGTERM):
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with ray_compat.keeping_sigterm_handler():
            worker.ray._private.utils.set_sigterm_handler(print)
        assert signal.getsignal(signal.SIGTERM) is signal.default_int_handler


def test_without_a_dashboard_the_trainer_lacks_one_callback(monkeypatch):
    def callbacks(dashboard):
        monkeypatch.setattr(worker, "get_dashboard_url", lambda: dashboard)
        trainer = ray_compat.trainer_class()(lambda: None)
        assert isinstance(trainer, TorchTrainer)
        return {type(each).__name__ for each in trainer._create_default_callbacks()}

    assert callbacks("127.0.0.1:8265") - callbacks("") == {"PlacementGroupCleanerCallback"}


def test_ray_train_hands_its_controller_to_the_method_that_is_replaced():
    source = inspect.getsource(TorchTrainer._initialize_and_run_controller)
    assert "self._register_sigint_handler(controller)" in source
    assert "controller.abort.remote()" in inspect.getsource(TorchTrainer._register_sigint_handler)


def test_ray_starts_its_processes_through_the_class_that_is_replaced():
    assert "ConsolePopen(" in inspect.getsource(services.start_ray_process)
