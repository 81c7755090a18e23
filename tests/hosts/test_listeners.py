import pytest

from etcdlift.etcd.launch.launch import own_client_url, own_http_url


@pytest.mark.parametrize(
    ("grpc", "http", "advertised", "expected"),
    [
        ("http://0.0.0.0:1", "http://0.0.0.0:2", "http://lb:1", "http://127.0.0.1:1 http://127.0.0.1:2"),
        ("https://0.0.0.0:1", "https://0.0.0.0:2", "https://a:1", "https://a:1 https://a:2"),
        (
            "https://[::]:1",
            "https://[::]:2",
            "https://[fd00::1]:2",
            "https://[fd00::1]:1 https://[fd00::1]:2",
        ),
        ("https://[::0]:1", "http://[::]:2/", "https://[::]:1", "https://[::1]:1 http://[::1]:2"),
        ("http://[::1]:1", "unix://a:0, http://:2", "http://[::1]:1", "http://[::1]:1 http://127.0.0.1:2"),
        ("http://[::1:1", "unix://a:0", "http://a:1", "None None"),
    ],
)
def test_grpc_and_http_are_each_dialled_where_they_are_served(grpc, http, advertised, expected):
    settings = {
        "listen-client-urls": grpc,
        "listen-client-http-urls": http,
        "advertise-client-urls": advertised,
    }
    url = own_client_url(settings)
    assert f"{url} {own_http_url(settings, url or '')}" == expected
