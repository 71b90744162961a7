"""Finds the runners' settings in Terraform's code: module calls, Helm releases and manifests."""

import re
from collections.abc import Iterator
from pathlib import PurePath
from typing import Any

from hostler.config.reading import TOO_DEEP
from hostler.onboarding.importers import terraform
from hostler.onboarding.importers.files import parse_documents, plain
from hostler.onboarding.importers.hcl import ATTRIBUTES, Scope, Unknown
from hostler.onboarding.importers.result import Result
from hostler.onboarding.importers.source import Source

HELM_RELEASE = "helm_release"  # also the `kind` that such a resource gets here
_BLOCKS = ("module", "variable", "locals", "resource")
_RESOURCES = (HELM_RELEASE, "kubernetes_manifest", "kubectl_manifest")
_OWN_ARGUMENTS = ("source", "version", "providers", "depends_on", "for_each", "count")
_RUNNER_MODULE = re.compile(
    r"(/github-runner/aws|terraform-aws-github-runner(\.git)?|modules/multi-runner)/?(\?.*)?$"
)
_RENDER_IT = "the import cannot resolve them; give the output of `terragrunt show -json PLAN`"
_NOTHING = (
    "no call of the module terraform-aws-github-runner, and no release of ARC's chart, is in it; "
    "give the file that has one, with its variables.tf and .tfvars"
)


def expand(sources: list[Source], result: Result) -> list[Source]:
    """Replace Terraform's files by the settings that they hold, evaluated as far as can be."""
    sources = [_from_plan(source) for source in sources]
    code = [source for source in sources if _is_code(source)]
    values = [source for source in sources if _is_values(source)]
    others = [source for source in sources if source not in code and source not in values]
    if not (code or values):
        return sources
    given, clashes = _given(values)
    given |= {k: v for each in code for k, v in _blocks(each.data, "(values)").items()}
    declared = {k: v for each in code for k, v in _blocks(each.data, "variable").items()}
    defaults = {k: v["default"] for k, v in declared.items() if "default" in _table(v)}
    local = {k: v for each in code for k, v in _blocks(each.data, "locals").items()}
    first = (code or values)[0]
    scope = Scope({"var": defaults | given, "local": local}, first.place())
    try:
        result.keep_out(scope.resolve({"var": defaults | given, "local": local}), first.file)
        for name in (name for name in declared if _table(declared[name]).get("sensitive")):
            result.keep_out({"secret": scope.resolve(scope.names["var"].get(name))}, first.file)
        scope.used.clear()
        found = [settings for each in code for settings in _settings(each, scope)]
        if not found:  # the variables are the module's own, as with Terragrunt
            for each in (*values, *code):
                inputs = scope.resolve(each.data.get(ATTRIBUTES, {} if each in code else each.data))
                if isinstance(inputs.get("inputs"), Unknown):
                    raise each.error(_RENDER_IT, "inputs")
                if inputs := _table(inputs.get("inputs", inputs)):
                    found.append(each.inner(plain(inputs, each.place())))
    except RecursionError:
        raise first.error(TOO_DEEP) from None
    if not (found or others):
        raise first.error(_NOTHING)
    for name, loser, winner in clashes:
        if f"var.{name}" in scope.used:
            result.change(loser, name, f"the value in {winner.place()} is used instead")
    for name in defaults:
        if name not in given and f"var.{name}" in scope.used:
            text = "its default is used; if a .tfvars file sets it, give that too"
            result.change(Source("", {}, {}, ("var",)), name, text)
    return found + others


def _given(files: list[Source]) -> tuple[dict[str, Any], list[tuple[str, Source, Source]]]:
    """Merge files of variables in Terraform's order. Also return each value that another beats."""

    def rank(source: Source) -> int:
        name = PurePath(source.file).name
        return 0 if name.startswith("terraform.tfvars") else 1 if ".auto.tfvars" in name else 2

    given: dict[str, Any] = {}
    origins: dict[str, Source] = {}
    clashes = []
    for source in sorted(files, key=rank):
        for name, value in source.data.get(ATTRIBUTES, source.data).items():
            if given.get(name, value) != value:
                clashes.append((name, origins[name], source))
            given[name], origins[name] = value, source
    return given, clashes


def _is_code(source: Source) -> bool:
    has_blocks = any(isinstance(source.data.get(key), dict | list) for key in _BLOCKS)
    return has_blocks or (ATTRIBUTES in source.data and len(source.data) > 1)


def _is_values(source: Source) -> bool:
    return not _is_code(source) and (ATTRIBUTES in source.data or ".tfvars" in source.file)


def _table(value: Any) -> dict[str, Any]:
    """Return a table, or a list of them as one, which is how JSON may write repeated blocks."""
    tables = value if isinstance(value, list) else [value]
    return {k: v for each in tables if isinstance(each, dict) for k, v in each.items()}


def _blocks(data: dict[str, Any], *path: str) -> dict[str, Any]:
    return _blocks(_table(data.get(path[0])), *path[1:]) if path else data


def _from_plan(source: Source) -> Source:
    """Rewrite the output of `terraform show -json PLAN` as code and its variables."""
    if not isinstance(planned := source.data.get("variables"), dict):
        return source
    values = {k: v["value"] for k, v in planned.items() if "value" in _table(v)}

    def argument(name: str, expression: Any) -> Any:
        # A plan gives an expression's references, but not what it does with them.
        references = _table(expression).get("references")
        unknown = f"${{var.{name}}}" if references == [f"var.{name}"] else "${(expression)}"
        return _table(expression).get("constant_value", unknown if references else None)

    modules = {
        name: {key: argument(key, each) for key, each in _blocks(call, "expressions").items()}
        | {"source": call.get("source", "")}
        for name, call in _blocks(
            source.data, "configuration", "root_module", "module_calls"
        ).items()
        if isinstance(call, dict)
    }
    has_call = any(map(_is_runner_module, modules.values()))
    return source.inner({"module": modules, "(values)": values} if has_call else values)


def _is_runner_module(call: dict[str, Any]) -> bool:
    by_source = _RUNNER_MODULE.search(str(call.get("source")).strip('${}"'))
    return bool(by_source or (call.keys() & {*terraform.MARKS} and "webhook_endpoint" not in call))


def _settings(code: Source, scope: Scope) -> Iterator[Source]:
    for name, call in _blocks(code.data, "module").items():
        if _is_runner_module(_table(call)):
            for each in _instances(code, _table(call), scope, "module", name):
                yield each.inner(each.data | {terraform.IS_A_CALL: True})
    for kind in _RESOURCES:
        for name, block in _blocks(code.data, "resource", kind).items():
            for each in _instances(code, _table(block), scope, kind, name):
                if kind == HELM_RELEASE:
                    yield each.inner(each.data | {"kind": kind})
                elif text := each.raw("yaml_body"):
                    documents = parse_documents(str(text), each.place("yaml_body"))
                    yield from (each.inner(one) for one in documents if isinstance(one, dict))
                else:
                    yield each.table("manifest")


def _instances(code: Source, block: dict[str, Any], scope: Scope, *at: str) -> Iterator[Source]:
    """Yield a block's arguments, once for each entry of its `for_each` if that is known."""
    if (count := scope.resolve(block.get("count"))) == 0:
        return
    entries = scope.resolve(block.get("for_each"))
    entries = {str(key): key for key in entries} if isinstance(entries, list) else entries
    arguments = {key: value for key, value in block.items() if key not in _OWN_ARGUMENTS}
    repeats = code.inner({"for_each": entries, "count": count}, *at)
    for name in repeats.data:
        repeats.value(name)  # notes it, if it is unresolved
    for key, value in entries.items() if isinstance(entries, dict) else [(None, None)]:
        scope.names["each"] = {} if key is None else {"key": key, "value": value}
        place = at if key is None else (*at, key)
        yield code.inner(plain(scope.resolve(arguments), code.place()), *place)
