"""A lab host's supervisorctl. It sends `status`, `start` and `stop` of one service to supervisord itself,
since supervisor's imports cost ten times as much as the request. All else goes to the real program.

It is run as a script, in the host's folder and without `site`: SUPERVISOR_PARENT_FOLDER WORD...
"""

import _socket
import sys

_METHODS = {"status": "getProcessInfo", "start": "startProcess", "stop": "stopProcess"}
# After these faults the service has run, so the real program must not start it a second time.
_FAILED_STARTS = {"ABNORMAL_TERMINATION": "abnormal termination", "SPAWN_ERROR": "spawn error"}


def call(method: str, name: str) -> str:
    """Returns supervisord's XML-RPC reply, or "" if it gives none."""
    body = (
        f"<methodCall><methodName>supervisor.{method}</methodName>"
        f"<params><param><value><string>{name}</string></value></param></params></methodCall>"
    )
    link = _socket.socket(_socket.AF_UNIX)
    try:
        link.connect("run/supervisor.sock")
        link.sendall(f"POST /RPC2 HTTP/1.0\r\nContent-Length: {len(body)}\r\n\r\n{body}".encode())
        return b"".join(iter(lambda: link.recv(65536), b"")).decode()
    except OSError:
        return ""
    finally:
        link.close()


def text_of(field: str, reply: str) -> str:
    return reply.partition(f"<name>{field}</name>")[2].partition("<string>")[2].partition("</string>")[0]


def answer(verb: str, name: str) -> tuple[str, int] | None:
    """Returns supervisorctl's line and exit status, or None to leave the case to the real program."""
    reply = call(_METHODS[verb], name)
    if (state := text_of("statename", reply)) in ("RUNNING", "STOPPED", "EXITED"):
        return f"{name:<32} {state:<10}{text_of('description', reply)}", 0 if state == "RUNNING" else 3
    if "<boolean>1</boolean>" in reply:
        return f"{name}: {'started' if verb == 'start' else 'stopped'}", 0
    if failure := _FAILED_STARTS.get(text_of("faultString", reply).partition(":")[0]):
        return f"{name}: ERROR ({failure})", 7
    return None


def main(library: str, *words: str) -> None:
    one_service = len(words) == 2 and words[1] != "all" and words[1].replace("-", "").isalnum()
    if one_service and words[0] in _METHODS and (answered := answer(*words)):
        print(answered[0])
        sys.exit(answered[1])
    sys.path.append(library)
    from supervisor.supervisorctl import main as supervisorctl

    supervisorctl(["-c", "etc/supervisord.conf", *words])


if __name__ == "__main__":
    main(*sys.argv[1:])
