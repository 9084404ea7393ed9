"""Settings that are written differently and do the same."""

from densefeed.study.identity import Settings


def effective(settings: Settings) -> Settings:
    """Less what the chosen options ignore, and with `without` as the p=0 that it stands for."""
    return _switched_off({n: v for n, v in settings.items() if not is_ignored(n, settings)})


def is_ignored(name: str, settings: Settings) -> bool:
    """As `corrupt.severity` is under `corrupt=none`."""
    group, key, *_ = f"{name}._".split(".")
    if key.startswith("_"):
        return False
    builds_nothing = settings.get(f"{group}._target_", "") is None
    if builds_nothing and settings.get(f"{group}._option_.name") == "none":
        return True
    return key in (settings.get(f"{group}._option_.ignores") or ())


def _switched_off(settings: Settings) -> Settings:
    without = settings.get("without")
    # `without` also reaches into a mixture's parts and a choice's members.
    if not isinstance(without, list) or any(".parts." in name for name in settings):
        return settings
    off = [
        step
        for step in without
        if f"aug.{step}._target_" in settings and not any(f".steps.{step}." in n for n in settings)
    ]
    chances = tuple(f"aug.{step}.p." for step in off)
    kept = {name: value for name, value in settings.items() if not name.startswith(chances)}
    if isinstance(order := kept.get("aug"), list):
        kept["aug"] = [step for step in order if step not in off]
    kept["without"] = [step for step in without if step not in off] or None
    return kept | {f"aug.{step}.p": 0 for step in off}
