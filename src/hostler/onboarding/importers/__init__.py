"""Converts other autoscalers' settings into a config, and lists what could not be carried over.

Read `formats.py` first. It reads each file (`files.py` and `hcl.py`, within `limits.py`). It takes
the settings out of Terraform's code (`terraform_code.py`), Helm releases (`releases.py`) and
Kubernetes objects (`manifests.py`, `garm_operator.py`). Then it calls each format's translator:

- `arc.py` and `arc_legacy.py`, with `arc_pods.py`
- `garm.py`
- `gitlab_runner.py`, with `gitlab_machines.py`
- `terraform.py`

A translator reads from a `Source` (`source.py`), which remembers the keys that were read, so the
rest can be listed. It writes to a `Result` (`result.py`), which keeps out secrets (`secrecy.py`)
and values that another tool would have replaced (`placeholders.py`). They share `common.py`.
"""
