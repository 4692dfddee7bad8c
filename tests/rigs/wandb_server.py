"""Stands in for a W&B server on loopback, as far as `sync` makes the real client use one.

It is written from the client's queries, so it shows what the client sends and how it resumes, and
nothing of what a real server does with that.
"""

import gzip
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import quote, unquote


class WandbServer(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.runs, self.files = {}, {}
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def answer(self, query, given):
        operation = re.search(r"(?:query|mutation)\s+(\w+)", query)[1]
        run = self.runs.get(given.get("name") or given.get("id"))
        if operation == "UpsertBucket":
            name = given.get("name") or given["id"]
            new = {"id": name, "name": name, "history": [], "summaryMetrics": "{}", "tags": []}
            new |= dict.fromkeys(("notes", "description", "group", "jobType"))
            run = self.runs.setdefault(name, new | {"projectName": given.get("project")})
            names = ("config", "displayName", "notes", "tags", "groupName")
            given.setdefault("displayName", given.get("display_name"))  # the public API's name
            run |= {x: given[x] for x in names if given.get(x)}
            run |= {"state": "running"} if given.get("name") else {}
            project = {"name": run["projectName"], "entity": {"name": "me"}}
            return {"upsertBucket": {"bucket": run | {"project": project}}}
        if operation == "RunResumeStatus":
            return {"model": {"bucket": run and _resumed(run)}}
        if operation == "Runs":
            ((path, wanted),) = json.loads(given["filters"]).items()
            runs = [x for x in self.runs.values() if x["projectName"] == given["project"]]
            name = path.removeprefix("config.")
            found = [x for x in runs if json.loads(x["config"])[name]["value"] == wanted]
            page = {"edges": [{"node": x} for x in found], "pageInfo": {"hasNextPage": False}}
            return {"project": {"runCount": len(found), "runs": page} if runs else None}
        if operation == "Run":
            return {"project": {"run": run}}
        if operation == "CreateRunFiles":
            place = f"{self.url}/upload/{given['run']}"
            files = [{"name": x, "uploadUrl": f"{place}/{quote(x)}"} for x in given["files"]]
            return {"createRunFiles": {"runID": given["run"], "uploadHeaders": [], "files": files}}
        return {"viewer": {"id": "1", "entity": "me", "username": "me"}}

    def stream(self, name, sent):
        run, files = self.runs[name], sent.get("files", {})
        if lines := files.get("wandb-history.jsonl"):
            start, content = lines["offset"], lines["content"]
            run["history"][start : start + len(content)] = content
            run["historyLineCount"] = len(run["history"])
        if lines := files.get("wandb-summary.json"):
            run["summaryMetrics"] = lines["content"][-1]
        if sent.get("complete"):
            run["state"] = "failed" if sent["exitcode"] else "finished"


def _resumed(run):
    counts = {"historyLineCount": len(run["history"]), "logLineCount": 0, "eventsLineCount": 0}
    tails = {"historyTail": json.dumps(run["history"][-1:]), "eventsTail": "[]"}
    return run | counts | tails | {"wandbConfig": '{"t": {}}'}


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        answer = {}
        body = self._body()
        if self.path == "/graphql":
            sent = json.loads(body)
            answer = {"data": self.server.answer(sent["query"], sent.get("variables") or {})}
        elif self.path.endswith("/file_stream"):
            self.server.stream(self.path.split("/")[-2], json.loads(body))
        self._reply(answer)

    def do_PUT(self):
        self.server.files[unquote(self.path).removeprefix("/upload/")] = self._body()
        self._reply({})

    def log_message(self, *_):
        pass

    def _body(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        return gzip.decompress(body) if self.headers.get("Content-Encoding") == "gzip" else body

    def _reply(self, answer):
        body = json.dumps(answer).encode()
        self.send_response(200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
