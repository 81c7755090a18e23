"""Services under systemd."""

import posixpath
from collections.abc import Mapping
from importlib import resources
from shlex import quote

from jinja2 import Environment

from etcdlift.base import LiftError, Refused, lazy
from etcdlift.hosts.files import Answer
from etcdlift.hosts.runtime.engines import engine_for
from etcdlift.hosts.runtime.interface import Runtime, ServiceFacts
from etcdlift.hosts.runtime.processes import DESCEND, DESCRIBE, process_in
from etcdlift.hosts.runtime.wrappers import Sources
from etcdlift.spec.formats.container import Container
from etcdlift.spec.formats.shell_script import UNKNOWN
from etcdlift.spec.formats.unit_file import parse_unit, unit_word
from etcdlift.spec.hosts import ConfigFormat, EtcdHost

ETCD_UNITS = ("etcd", "etcd_container", "etcd2", "etcd-member")
# Takes the first of $units that runs, else the first that exists. Emits its files, and sets $pid.
_UNIT = """for unit in $units; do
  shown=$(systemctl show -p Id,SubState,MainPID,FragmentPath,DropInPaths "$unit") || exit
  test -f "$(printf '%s\\n' "$shown" | sed -n 's/^FragmentPath=//p')" || continue  # absent or masked
  test -z "$found" && found=$unit && best=$shown
  case $shown in *SubState=running*) found=$unit; best=$shown; break;; esac
done
test -n "$found" || exit 0
value() { printf '%s\\n' "$best" | sed -n "s/^$1=//p"; }
say service "$found"; value Id | emit id; pid=$(value MainPID)
uname -n | emit hostname; cat /etc/machine-id 2>/dev/null | emit machine
for path in $(value FragmentPath) $(value DropInPaths) "/etc/systemd/system/$(value Id).d"/*.conf; do
  file "$path"
done
"""
# systemd stops a unit with the one that it is bound to, and does not start it again. So a stop notes those
# units on the host, where the next start finds them, even in another run. A reboot clears the notes.
_BOUND_NOTES = "/run/etcdlift-bound"
# A unit that we stop ourselves is struck from all notes. After a failed start, the last note still holds.
_NOTE_BOUND = """shown() {{ systemctl show -p "$1" -- "$2" | sed "s/^$1=//"; }}
bound_to() {{
  for other in $(shown BoundBy "$1"); do
    case " $2 " in *" $other "*) continue;; esac
    case $(shown ActiveState "$other") in inactive|failed) continue;; esac
    printf '%s\\n' "$other"; (bound_to "$other" "$2 $other")
  done
}}
id=$(shown Id {unit})
for note in {notes}/*; do
  test -f "$note" || continue
  rest=$(grep -vxF -- "$id" "$note"); printf '%s\\n' $rest > "$note"
done
test "$(shown ActiveState {unit})" != active || rm -f -- {note}
bound=$(bound_to "$id" "$id")
test -z "$bound" || {{ mkdir -p -m 700 {notes} && printf '%s\\n' $bound >> {note}; }} || exit
"""
_START_BOUND = 'for other in $(cat {note} 2>/dev/null); do systemctl start --no-block -- "$other" || :; done'


class Systemd(Runtime):
    start_delay = 30  # `start` only queues a job
    env_format = "systemd"

    def _property(self, name: str) -> str:
        result = self.host.run(f"systemctl show -p {name} {quote(self.name)}", "ask systemd", check=False)
        if not result.ok or not result.text.startswith(f"{name}="):
            raise self._unknown(result)
        return result.text.partition("=")[2]

    def exists(self) -> bool:
        return self._property("LoadState") not in ("not-found", "masked")

    def is_running(self) -> bool:
        return self._property("SubState") not in ("dead", "failed", "auto-restart", "auto-restart-queued")

    def runs_or_restarts(self) -> bool:
        return self._property("SubState") not in ("dead", "failed")

    def pid(self) -> int | None:
        return int(self._property("MainPID")) or None

    def start(self) -> None:
        # etcd tells systemd that it is ready only once it has quorum, so a blocking start can wait for ever.
        unit = quote(self.name)
        script = f"systemctl daemon-reload; systemctl reset-failed {unit}; systemctl start --no-block {unit}"
        script += f" && {_START_BOUND.format(note=quote(self._bound_note))}"
        self.host.change(script, f"start {self.name}")

    def stop(self) -> None:
        # A plain stop would also stop each unit that requires this one, and no start would bring it back.
        unit = quote(self.name)
        script = _NOTE_BOUND.format(unit=unit, note=quote(self._bound_note), notes=_BOUND_NOTES)
        script += f"systemctl stop --job-mode=ignore-requirements {unit}"
        container = self._container
        self.host.change(script, f"stop {self.name}")
        if container and container.name and UNKNOWN not in container.name:
            self._end(container)

    @property
    def _bound_note(self) -> str:
        return f"{_BOUND_NOTES}/{self.name.removesuffix('.service')}"

    def _end(self, container: Container) -> None:
        """Stops a container that has outlived its unit, which may have ended only the engine's client."""
        engine = engine_for(self.host, container.engine)
        if running := engine.instance_of(container):
            engine.stop(running)
            if engine.instance_of(container):
                raise LiftError(f"could not stop the container {container.name}", host=self.host.name)

    @lazy
    def _container(self) -> Container | None:
        """The container that docker or podman runs for the unit, as far as the unit can be read."""
        try:
            facts = self._facts((self.name,), "")
            sources = Sources(self.host)
            unit = parse_unit(facts.unit_files, facts.specifiers)
            variables = dict(unit.environment)
            for file in sources.env_files(dict.fromkeys(unit.environment_files, "systemd")):
                variables |= file.content.values
            run = sources.container_run(unit, variables)
        except Refused:
            return None
        return run.container if run else None

    def mounts(self) -> Mapping[str, str]:
        return self._container.volumes if self._container else {}

    def environment_files(self) -> list[str]:
        facts = self._facts((self.name,), "")
        return [*facts.unit_files, *parse_unit(facts.unit_files, facts.specifiers).environment_files]

    def require_manageable(self) -> None:
        if container := self._container:
            engine_for(self.host, container.engine).instance_of(container)

    def stopped_along(self) -> list[str]:
        return [unit for unit in self._property("BoundBy").split() if Systemd(self.host, unit).is_running()]

    def _log_script(self, lines: int) -> str:
        return f"journalctl --no-pager -o cat -n {lines} -u {quote(self.name)}"

    def kills_children(self) -> str | None:
        mode = self.host.run(f"systemctl show -p KillMode {quote(self.name)}", "ask systemd").text
        return None if mode in ("KillMode=process", "KillMode=none") else mode or "an unknown KillMode"

    def find_etcd(self, spec: EtcdHost) -> ServiceFacts:
        return self._facts((spec.service,) if spec.service else ETCD_UNITS, DESCEND + DESCRIBE)

    def _facts(self, names: tuple[str, ...], more: str) -> ServiceFacts:
        script = f"units={quote(' '.join(names))}; found=\n{_UNIT}{more}"
        answer = Answer(self.host, script, f"ask systemd about {names[0]}")
        if not answer["service"] or not answer.files:
            raise Refused(
                f"systemd has no unit {' or '.join(names)}, and there is no such static pod",
                host=self.host.name,
                advice="name etcd's `service`, or its `service_manager`, in the cluster file",
            )
        fragment, *drop_ins = answer.files
        drop_ins.sort(key=lambda path: path.startswith("/etc/"))  # which hides another of the same name
        by_name = {posixpath.basename(path): path for path in drop_ins}
        paths = [fragment, *(by_name[name] for name in sorted(by_name))]
        files = {path: answer.files[path] for path in paths}
        stem = answer["id"].removesuffix(".service")
        prefix, _, instance = stem.partition("@")
        specifiers = {"n": answer["id"], "N": stem, "p": prefix, "P": prefix, "i": instance, "I": instance}
        specifiers |= {"H": answer["hostname"], "l": answer["hostname"].split(".")[0], "m": answer["machine"]}
        specifiers |= {"S": "/var/lib", "E": "/etc", "t": "/run", "L": "/var/log"}
        return ServiceFacts(answer["service"], process_in(answer), answer["id"], files, specifiers)

    @property
    def _unit_path(self) -> str:
        return f"/etc/systemd/system/{self.name.removesuffix('.service')}.service"

    def require_installable(self) -> None:
        if self.host.run(f"test -L {quote(self._unit_path)}", "look for a unit", check=False).ok:
            advice = f"run `systemctl unmask {self.name}` there, or remove the link"
            raise Refused(f"{self._unit_path} is masked or linked", host=self.host.name, advice=advice)

    def definition(self, user: str, binary: str, config: str, form: ConfigFormat) -> dict[str, str]:
        """Returns a unit that replaces any package's, whose flags might clash with the config."""
        environment = Environment(keep_trailing_newline=True)
        environment.filters["word"] = lambda text: unit_word(text.replace("$", "$$"))
        unit = environment.from_string(resources.files(__package__).joinpath("etcd.service.j2").read_text())
        return {self._unit_path: unit.render(user=user, binary=binary, config=config, form=form)}

    def reload(self) -> None:
        self.host.change("systemctl daemon-reload", "reload systemd")

    def set_enabled(self, enabled: bool) -> None:
        if enabled:
            self.host.change(f"systemctl enable {quote(self.name)}", f"enable {self.name}")
            return
        # `disable` also removes the link to a unit file that lies elsewhere, so that is put back.
        link = quote(self._unit_path)
        script = f"""set -e; target=$(readlink {link} || true); systemctl disable {quote(self.name)}
if test -n "$target" && ! test -L {link}; then ln -s "$target" {link}; systemctl daemon-reload; fi"""
        self.host.change(script, f"disable {self.name}")
