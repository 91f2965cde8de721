"""What the commands share: options drawn from dataclasses, and errors of one line."""

import argparse
import atexit
import dataclasses
import gc
import io
import logging
import re
import sys
import typing
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import docstring_parser
import yaml
from jsonargparse import ActionYesNo, ArgumentParser, DefaultHelpFormatter

from pointdata.errors import DataError
from pointinfer.errors import RunError, unknown_name


class _PlainHelp(DefaultHelpFormatter):
    """Leaves out the Python types that jsonargparse appends to each description."""

    def _get_help_string(self, action: argparse.Action) -> str:
        return action.help or ""


class Parser(ArgumentParser):
    """Parses flags, and a YAML file where `--config` is offered, into a dictionary."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        ours = {"exit_on_error": False, "allow_abbrev": False, "formatter_class": _PlainHelp}
        super().__init__(*args, **{**ours, **kwargs})

    def add_fields(self, source: type, title: str, **renamed: str | None) -> None:
        """Offer each field of the dataclass `source` as a flag, described by its docstring.

        A keyword gives a field another name, or with None leaves it out.
        """
        group = self.add_argument_group(title)
        described = docstring_parser.parse_from_object(source).params
        texts = {param.arg_name: param.description or "" for param in described}
        hints = typing.get_type_hints(source)
        for field in dataclasses.fields(source):
            name = renamed.get(field.name, field.name)
            if name is None:
                continue
            hint = hints[field.name]
            text = texts.get(field.name, "")
            if type(field.default) in (int, float):
                text += f" (default: {field.default})"
            options: dict[str, Any] = {"default": argparse.SUPPRESS, "help": text}
            if hint in (bool, bool | None):
                options["action"] = ActionYesNo(no_prefix="no-")
            elif choices := _choices(hint):  # the dataclass checks these, and hints at the nearest
                options.update(type=str, metavar="|".join(choices))
            else:
                options["type"] = hint
            group.add_argument(f"--{name.replace('_', '-')}", **options)

    def add_config(self) -> None:
        """Offer `--config`."""
        self.add_argument(
            "--config",
            type=Path,
            default=argparse.SUPPRESS,
            metavar="FILE",
            help="A YAML file of options, with _ for - in their names. Flags override it.",
        )

    def add_plugins(self) -> None:
        """Offer `--plugin`, which may be repeated."""
        self.add_argument(
            "--plugin",
            dest="plugins",
            action="append",
            default=argparse.SUPPRESS,
            metavar="FILE|MODULE",
            help="Import a .py file or module that registers blocks or networks. May be repeated.",
        )

    def given(self, argv: Sequence[str] | None, rivals: Sequence[str] = ()) -> dict[str, Any]:
        """The options that were given. A flag beats the config file wherever it stands, and a flag
        for one of `rivals` displaces them all from the file."""
        try:
            options = self.parse_args(argv, defaults=False).as_dict()
        except argparse.ArgumentError as error:
            raise self._explain(str(error)) from error
        config: Path | None = options.pop("config", None)
        if config is None:
            return options
        try:
            # Given bytes, the YAML reader finds the encoding itself.
            content = yaml.safe_load(config.expanduser().read_bytes()) or {}
            if not isinstance(content, dict):
                raise RunError(f"{config} must hold one 'name: value' for each option")
            stored = self.parse_object(content, defaults=False).as_dict()
        except (argparse.ArgumentError, yaml.YAMLError) as error:
            raise RunError(f"{config}: {self._explain(str(error))}") from error
        if "config" in stored:
            raise RunError(f"{config} names another config file, and files do not nest")
        if options.keys() & rivals:
            stored = {key: value for key, value in stored.items() if key not in rivals}
        for key, value in options.items():
            stored[key] = {**stored.get(key, {}), **value} if isinstance(value, dict) else value
        return stored

    def _explain(self, message: str) -> RunError:
        if flag := re.match(r"unrecognized arguments:.*? (--[^\s=]+)", message):
            return unknown_name("option", flag[1], self._option_string_actions)
        if key := re.match(r"Option '(.+?)' is not accepted", message):
            return unknown_name("config key", key[1], (action.dest for action in self._actions))
        return RunError(message.split("\n  Source:")[0].replace("Parser key", "option"))


def _choices(hint: Any) -> tuple[str, ...]:
    """The values of a Literal type, optional or not."""
    members = (hint, *typing.get_args(hint))
    return next((typing.get_args(m) for m in members if typing.get_origin(m) is typing.Literal), ())


def _skip_last_collection() -> None:
    """Collecting all that torch imported takes most of a second, just before the process ends."""
    if "triton" not in sys.modules:  # whose bindings would report themselves as leaked
        gc.freeze()


def run_command(name: str, body: Callable[[], object]) -> int:
    """Call `body` with the libraries' messages on stderr, and return the exit status."""
    atexit.register(_skip_last_collection)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # names that a console cannot encode
    handler = logging.StreamHandler()
    loggers = [logging.getLogger(package) for package in ("pointdata", "pointinfer", "pointtrain")]
    for logger in loggers:
        logger.setLevel(logging.INFO)
        logger.addHandler(handler)
    try:
        body()
    except (RunError, DataError, OSError) as error:
        print(f"{name}: error: {' '.join(str(error).split())}", file=sys.stderr)
        return 1
    except KeyboardInterrupt as stop:
        print(f"{name}: {str(stop) or 'interrupted'}", file=sys.stderr)
        return 130
    finally:
        for logger in loggers:
            logger.removeHandler(handler)
    return 0
