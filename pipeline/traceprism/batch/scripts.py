"""Batch scripts, from the templates in `slurm/` and the profiles in `configs/sites/`."""

import json
import re
import shlex
import sys
from pathlib import Path
from typing import Any

import jinja2

from traceprism.batch.sizing import Shape
from traceprism.settings.model import Settings, load_settings
from traceprism.support.errors import InputError

_PACKAGE = Path(__file__).parents[1]


def shipped(name: str) -> Path:
    """A folder at the top of the repository, which a wheel holds inside the package."""
    return _PACKAGE / "shipped" / name if (_PACKAGE / "shipped").is_dir() else _PACKAGE.parents[1] / name


def with_site(settings: Settings, site: str | Path | None) -> Settings:
    """A site profile, by name or path, fills in what `settings` leaves unset."""
    if site is None:
        return settings
    profiles = {path.stem: path for path in sorted((shipped("configs") / "sites").glob("*.toml"))}
    if str(site) not in profiles and not Path(site).is_file():
        raise InputError(f"{site}: neither a file nor one of the site profiles {', '.join(profiles)}")
    profile = load_settings(profiles.get(str(site), site))
    return Settings.model_validate({name: _given(own) | _given(getattr(settings, name)) for name, own in profile})


def render_job(command: str, settings: Settings, shape: Shape, **values: Any) -> str:
    launcher = [word.replace("{ranks}", str(shape.ranks)) for word in settings.site.launcher]
    words = launcher + _command_line(command, settings)
    return render(f"{command}.sbatch.j2", site=settings.site, shape=shape, command=words, **values)


def _command_line(command: str, settings: Settings) -> list[str]:
    """Starts this installation with these settings, so that a job does not depend on files edited meanwhile."""
    words = [sys.executable, "-P", "-m", "traceprism", command]
    for name, section in settings:
        for key, value in _given(section).items() if name != "site" else ():
            if value is not None:
                plain = str(value.absolute()) if isinstance(value, Path) else value
                words += ["--set", f"{name}.{key}={json.dumps(plain, ensure_ascii=False)}"]
    return words


def render(template: str, **values: Any) -> str:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(shipped("slurm")),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters |= {"word": _word, "words": lambda own: " ".join(map(_word, own)), "log_folder": _log_folder}
    return environment.get_template(template).render(values)


def _given(section: Any) -> dict[str, Any]:
    return section.model_dump(exclude_unset=True)


def _word(value: Any) -> str:
    """Quoted for the shell. Slurm reads directives from any line, quoted or not, so there may be no line break."""
    if not str(value).isprintable():
        raise InputError(f"{str(value)!r}: a batch script cannot hold a control character; rename it")
    return shlex.quote(str(value))


def _log_folder(folder: Path) -> str:
    """For use between double quotes in `--output`, where Slurm expands `%`."""
    if re.search(r'["\\]', str(folder)) or not str(folder).isprintable():
        raise InputError(f'{folder}: Slurm cannot write a log in a path with ", \\ or a control character')
    return str(folder).replace("%", "%%")
