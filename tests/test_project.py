"""The repository's own shape: layers, the cluster file, and what a wheel carries."""

import ast
import re
import sys
import zipfile

import yaml

from support import ROOT, environment, run_process

PACKAGE = ROOT / "platform" / "masklab"
LAUNCHER_FILES = ("cluster.yaml", "deploy/own-machines.yaml")
LAYERS = [
    {"errors", "config", "outages", "storage", "metrics", "stats"},
    {"data"},
    {"nn", "training"},
    {"methods"},
    {"runs"},
    {"experiments", "studies", "report"},
    {"shipping"},
    {"testing", "estimators", "notebook"},
    {"cluster"},
    {"cli", "__main__", "__init__"},
]


def imports(file):
    for node in ast.walk(ast.parse(file.read_text())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield node.module


def test_imports_point_down_and_only_the_cluster_layer_knows_ray():
    level = {name: index for index, layer in enumerate(LAYERS) for name in layer}
    for file in PACKAGE.rglob("*.py"):
        own = file.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for top, *rest in (module.split(".") for module in imports(file)):
            assert top not in ("ray", "optuna") or own == "cluster", file
            assert top != "masklab" or not rest or level[rest[0]] <= level[own], file


def test_platform_is_no_package_as_it_would_hide_the_standard_module():
    assert not (ROOT / "platform" / "__init__.py").exists()


def test_help_imports_no_heavy_library():
    ended = run_process([sys.executable, "-X", "importtime", "-m", "masklab", "sweep", "--help"])
    assert "--no-test" in ended.out
    imported = set(re.findall(r"\| +(\w+)$", ended.err, re.MULTILINE))
    assert "typer" in imported
    assert not imported & {"torch", "ray", "pyarrow", "pandas", "numpy", "transformers"}


def test_a_net_trains_with_ray_optuna_and_the_trees_blocked(dataset):
    blocked = ["ray", "optuna", "xgboost", "lightgbm", "catboost", "transformers"]
    script = (
        f"import sys; sys.modules.update(dict.fromkeys({blocked})); import support\n"
        "from masklab.data.prepared import find_dataset; from masklab.storage import Location\n"
        "print(support.fit_small(find_dataset(Location(sys.argv[1]), 'signal'), 'masktab').status)"
    )
    env = environment(PYTHONPATH=f"{ROOT / 'platform'}:{ROOT / 'tests'}")
    assert run_process([sys.executable, "-c", script, dataset.store.uri], env=env).out == "done\n"


def test_each_job_is_its_command():
    for job in (
        "prepare",
        "describe",
        "train",
        "sweep",
        "leaderboard",
        "compare",
        "study",
        "export",
        "predict",
    ):
        ended = run_process([sys.executable, ROOT / "jobs" / f"{job}.py", "--help"])
        assert ended.out.startswith(f"Usage: masklab {job} ")


def test_cluster_file_passes_rays_schema_and_starts_the_head_in_the_repository(monkeypatch):
    from ray.autoscaler._private.util import prepare_config, validate_config

    monkeypatch.chdir(ROOT)
    cluster = prepare_config(yaml.safe_load((ROOT / "cluster.yaml").read_text()))
    validate_config(cluster)
    ((mount, source),) = cluster["file_mounts"].items()
    assert (ROOT / source / "jobs" / "sweep.py").exists()
    start = cluster["head_start_ray_commands"][-1]
    assert start.startswith(f"cd {mount} && MASKLAB_STORE=s3://")
    assert "MASKLAB_GPUS=1" in start
    assert "0.0.0.0" not in start
    assert "constraints.txt" in cluster["head_setup_commands"][0]
    (ray_version,) = re.findall(
        r"^ray==(.+)$", (ROOT / "constraints.txt").read_text(), re.MULTILINE
    )
    assert f":{ray_version}-" in cluster["docker"]["image"]


def test_every_deployment_has_the_pinned_ray_a_token_and_no_open_dashboard(monkeypatch):
    from ray.autoscaler._private.util import prepare_config, validate_config

    monkeypatch.chdir(ROOT)
    (version,) = re.findall(r"^ray==(.+)$", (ROOT / "constraints.txt").read_text(), re.MULTILINE)
    aws, own = (yaml.safe_load((ROOT / name).read_text()) for name in LAUNCHER_FILES)
    validate_config(prepare_config(own))
    for cluster in (aws, own):
        assert (cluster["auth_mode"], f":{version}-" in cluster["docker"]["image"]) == (
            "token",
            True,
        )
        assert "--dashboard-host=127.0.0.1" in cluster["head_start_ray_commands"][-1]
    markets = {
        name: kind["node_config"].get("InstanceMarketOptions", {}).get("MarketType")
        for name, kind in aws["available_node_types"].items()
    }
    assert markets == {"head": None, "gpu": "spot", "cpu": "spot"}

    nodes, job = yaml.safe_load_all((ROOT / "deploy/rayjob.yaml").read_text())
    spec = job["spec"]["rayClusterSpec"]
    assert (spec["rayVersion"], spec["authOptions"]) == (version, {"mode": "token"})
    assert f":{version}-" in (ROOT / "deploy/Dockerfile").read_text()
    assert spec["headGroupSpec"]["serviceType"] == "ClusterIP"
    (group,) = spec["workerGroupSpecs"]
    limits = group["template"]["spec"]["containers"][0]["resources"]["limits"]
    assert yaml.safe_load(nodes["data"]["nodes.yaml"])["available_node_types"]["gpu"] == {
        "max_workers": group["maxReplicas"],
        "resources": {"CPU": limits["cpu"], "GPU": limits["nvidia.com/gpu"]},
    }


def test_a_wheel_carries_the_example_the_spaces_and_the_page(tmp_path):
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path]
    assert run_process(build, cwd=ROOT).status == 0
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    script = (
        "from masklab.experiments.spaces import shipped; from masklab.cli import main\n"
        "assert shipped('paper/met').is_file() and '_search_spaces' in str(shipped('met'))\n"
        "from masklab.data.sources.adult import read_adult; print(len(read_adult()[0].rows))\n"
        "main(['leaderboard', '--out', 'out', '--store', 'store'])"
    )
    env = environment(PYTHONPATH=str(tmp_path / "site"))
    ended = run_process([sys.executable, "-c", script], cwd=tmp_path, env=env)
    assert ended.out.startswith("48842"), ended.err
    assert (tmp_path / "out" / "index.html").exists()
    kernels = {file.name for file in (PACKAGE / "nn/kernels").glob("*.[ch]")}
    assert kernels | {"stack.c"} <= {
        f.name for f in (tmp_path / "site/masklab/nn/kernels").iterdir()
    }
    assert "CC BY 4.0" in (tmp_path / "site/masklab/data/sources/adult.md").read_text()
