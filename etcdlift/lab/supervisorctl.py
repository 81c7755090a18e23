"""A lab host's supervisorctl. `status NAME` is polled often, so it is answered without supervisor's imports,
which take ten times as long. All else goes to the real program.

It is run as a script, in the host's folder and without `site`: SUPERVISOR_PARENT_FOLDER WORD...
"""

import _socket
import sys

_CALL = (
    "<methodCall><methodName>supervisor.getProcessInfo</methodName>"
    "<params><param><value><string>{}</string></value></param></params></methodCall>"
)


def process_info(name: str) -> str:
    call = _CALL.format(name)
    link = _socket.socket(_socket.AF_UNIX)
    try:
        link.connect("run/supervisor.sock")
        link.sendall(f"POST /RPC2 HTTP/1.0\r\nContent-Length: {len(call)}\r\n\r\n{call}".encode())
        return b"".join(iter(lambda: link.recv(65536), b"")).decode()
    except OSError:
        return ""
    finally:
        link.close()


def text_of(field: str, reply: str) -> str:
    return reply.partition(f"<name>{field}</name>")[2].partition("<string>")[2].partition("</string>")[0]


def main(library: str, *words: str) -> None:
    if len(words) == 2 and words[0] == "status" and words[1].replace("-", "").isalnum():
        reply = process_info(words[1])
        state = text_of("statename", reply)
        if state in ("RUNNING", "STOPPED", "EXITED"):
            print(f"{words[1]:<33}{state:<10}{text_of('description', reply)}")
            sys.exit(0 if state == "RUNNING" else 3)
    sys.path.append(library)
    from supervisor.supervisorctl import main as supervisorctl

    supervisorctl(["-c", "etc/supervisord.conf", *words])


if __name__ == "__main__":
    main(*sys.argv[1:])
