"""Logins, queues and refusals, against servers on loopback."""

import logging
import pickle

import pytest
from toy_services import serving, toy_stars

from ocsearch.core.errors import InputError, ServiceError
from ocsearch.pipeline.config import configure
from ocsearch.sources.remote import archive as archive_module
from ocsearch.sources.remote.archive import Archive
from ocsearch.sources.remote.login import log_in
from ocsearch.sources.remote.web import Session, Web

SECRET = "hunter2&x"
TABLES = {"gaiadr3.gaia_source": toy_stars(40).assign(ref_epoch=2016.0)}


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setenv("OCSEARCH_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    monkeypatch.setenv("no_proxy", "*")
    with serving(tmp_path, TABLES) as server:
        server.account = {"username": ["ann"], "password": [SECRET]}
        yield server


@pytest.fixture
def other(server):
    """Another site, which keeps the first one's results."""
    with serving(server.folder, TABLES) as other:
        other.jobs, server.results_url = server.jobs, other.url
        yield other


def cone(server, netrc="", **settings):
    (server.folder / "netrc").write_text(netrc)
    archive = Archive(f"{server.url}/tap", web=Web(retries=1, backoff_s=0), **settings)
    assert len(archive.cone(10, 20, 5)) == 40
    return archive


def sent(server, header):
    return {headers[header] for headers, form in server.heard if "password" not in form}


@pytest.mark.parametrize(
    ("user", "cookie", "authorization"), [("ann", "JSESSIONID=mine", None), ("token", None, f"Token {SECRET}")]
)
def test_a_login_reaches_its_own_site_and_nothing_else(server, other, user, cookie, authorization, caplog):
    caplog.set_level(logging.DEBUG)
    archive = cone(server, f"machine 127.0.0.1 login {user} password {SECRET}")
    assert (sent(server, "Cookie"), sent(server, "Authorization")) == ({cookie}, {authorization})
    assert sent(other, "Cookie") == sent(other, "Authorization") == {None}
    stored = b"".join(bytes(file) + file.read_bytes() for file in server.folder.glob("cache/**/*.parquet"))
    assert stored and b"hunter2" not in stored + pickle.dumps(archive) + caplog.text.encode()


def test_other_hosts_entries_are_never_sent(server):
    cone(server, f"machine gaia.example login ann password {SECRET}\ndefault login ann password {SECRET}")
    Web().read(f"{server.url}/netrc")
    assert sent(server, "Authorization") == {None} and "hunter2" not in str([form for _, form in server.heard])


@pytest.mark.parametrize("redirected", [False, True])
def test_a_failed_login_is_told_once_without_the_password(server, other, redirected):
    server.faults = [["login", 307, redirected]]
    with pytest.raises(ServiceError, match="login failed") as error:
        cone(server, f"machine 127.0.0.1 login bob password {SECRET}")
    assert "hunter2" not in str(error.value) and len(server.heard) == 1 and not other.heard


def test_a_broken_netrc_is_not_quoted(server, caplog):
    cone(server, f"machine 127.0.0.1 login ann {SECRET}")
    assert "no login" in caplog.text and "hunter2" not in caplog.text


def test_a_login_is_not_prepared_for_plain_http(server):
    (server.folder / "netrc").write_text(f"machine gaia.example login token password {SECRET}")
    with Session(1) as session, pytest.raises(ServiceError, match="https"):
        log_in(session, "http://gaia.example/tap")  # A token needs no request.


@pytest.mark.parametrize("setting", ["url", "bulk_url"])
def test_a_login_in_an_address_is_refused_unquoted(setting):
    with pytest.raises(InputError, match="netrc") as error:
        configure(archive={setting: "https://ann:hunter2@127.0.0.1/tap"})
    assert "hunter2" not in str(error.value)


@pytest.mark.parametrize(("known", "chosen", "asked"), [("", "", None), ("2h", "", "2h"), ("2h", "5m", "5m")])
def test_the_queue(server, monkeypatch, known, chosen, asked):
    monkeypatch.setitem(archive_module._QUEUES, "127.0.0.1", known)
    cone(server, queue=chosen)
    assert {form.get("QUEUE", [None])[0] for _, form in server.heard if "QUERY" in form} == {asked}
    assert all(agent.startswith("ocsearch/") for agent in sent(server, "User-Agent"))


@pytest.mark.parametrize(
    "body",
    [
        '<?xml version="1.0"?><VOTABLE><INFO name="QUERY_STATUS" value="ERROR">\n{}</INFO></VOTABLE>',
        "<VOTABLE><INFO><![CDATA[{}]]></INFO></VOTABLE>",
        "<html><head><style>p {{}}</style></head><body>\x1b{}</body></html>",
    ],
)
def test_a_refusal_gives_the_servers_reason_in_one_line(server, body):
    server.faults = [["refuse", body.format(f"No such queue\nfor {SECRET}").encode(), 9]]
    with pytest.raises(ServiceError, match=r"HTTP 400 \(No such queue for \.\.\.\): check the settings$"):
        cone(server, f"machine 127.0.0.1 login token password {SECRET}")
    assert len(server.heard) == 1


def test_a_full_queue_is_waited_for(server):
    server.faults = [["refuse", b"Too many active jobs.", 1]]
    cone(server)
    assert server.faults[0][2] == 0
