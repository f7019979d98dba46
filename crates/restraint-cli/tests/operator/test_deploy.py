"""The files in deploy/: the alerts in a real Prometheus, and the manifest's settings."""

import json
import re
import socket
import subprocess
from urllib.parse import urlencode

import yaml
from stage import BINARY, ROOT, Stage, eventually, routed, send

ALERTS, ALERT_TESTS = ROOT / "deploy/alerts.yaml", ROOT / "deploy/alerts-test.yaml"
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]


class Deploy(Stage):
    def prometheus(self, proxy):
        """Starts one that scrapes the proxy each second, and returns a function that queries it."""
        scrape = {"job_name": "proxy", "static_configs": [{"targets": [proxy.admin]}]}
        each_second = {"scrape_interval": "1s", "evaluation_interval": "1s"}
        config = self.folder / "prometheus.yaml"
        config.write_text(json.dumps({"global": each_second, "rule_files": [str(ALERTS)], "scrape_configs": [scrape]}))
        with socket.create_server(("127.0.0.1", 0)) as free:
            address = "127.0.0.1:%d" % free.getsockname()[1]
        flags = [f"--config.file={config}", f"--storage.tsdb.path={self.folder}/data", f"--web.listen-address={address}"]
        process = subprocess.Popen(["prometheus", "--log.level=error", *flags])
        self.addCleanup(process.wait)
        self.addCleanup(process.kill)

        def query(expression, label):
            try:
                status, body = send(address, "/api/v1/query?" + urlencode({"query": expression}))
            except ConnectionError:
                return set()
            return {it["metric"][label] for it in json.loads(body)["data"]["result"]} if status == 200 else set()

        return query

    def test_each_alert_has_a_test_that_passes(self):
        tests = yaml.safe_load(ALERT_TESTS.read_text())["tests"]
        tested = {case["alertname"] for test in tests for case in test["alert_rule_test"] if case["exp_alerts"]}
        self.assertEqual(tested, {rule["alert"] for rule in RULES})
        subprocess.run(["promtool", "test", "rules", ALERT_TESTS], check=True)

    def test_prometheus_scrapes_every_metric_that_an_alert_uses_and_an_outage_raises_alerts(self):
        good, bad = self.upstream(), self.upstream()
        bad.status = lambda path: 503
        fleet = f"budget.fleet = 'redis://{self.dead_address()}'"
        half = [[good.url, f"http://{self.dead_address()}"], "breaker = false", "health_check.failures = 1"]
        settings = routed({"good": [[good.url]], "bad": [[bad.url], fleet], "half": half, 'o"dd\\': [[good.url]]})
        settings += "faults = [{ share = 0.1, status = 503 }]"
        proxy = self.proxy(f"runs = '{self.store('order-7')}'\n{settings}")
        self.traffic(proxy, "/good", "/bad", "/half")
        query = self.prometheus(proxy)

        expected = {"RestraintRouteFailing", "RestraintCircuitOpen", "RestraintFleetStoreUnreachable", "RestraintRunsNeedAPerson"}
        expected |= {"RestraintFaultsLeftOn", "RestraintAddressDown"}
        eventually("the alerts", lambda: expected <= query("ALERTS", "alertname"))
        self.assertEqual(query('ALERTS{dependency!=""}', "dependency"), {"bad", "half", 'o"dd\\'})
        used = {name for rule in RULES for name in re.findall(r"restraint_\w+", rule["expr"])}
        self.assertEqual(used - query('{job="proxy"}', "__name__"), set())
        subprocess.run(["promtool", "check", "metrics"], input=send(proxy.admin, "/metrics")[1], check=True)

    def test_the_manifests_settings_have_no_warning_and_its_ports_are_theirs(self):
        config, deployment, service = yaml.safe_load_all((ROOT / "deploy/kubernetes.yaml").read_text())
        [sidecar] = deployment["spec"]["template"]["spec"]["initContainers"]
        file = self.folder / "proxy.toml"
        file.write_text(config["data"]["proxy.toml"])
        variables = {variable["name"]: "value" for variable in sidecar["env"]}
        report = subprocess.check_output([BINARY, "check", "--json", "--deny-warnings", file], env=variables)
        settings = json.loads(report)["settings"]
        for probe in ["startupProbe", "readinessProbe", "livenessProbe"]:
            self.assertEqual(settings["admin"], f"0.0.0.0:{sidecar[probe]['httpGet']['port']}")
        self.assertEqual([settings["listener"][0][key] for key in ["trust_forwarded_proto", "trusted"]], [True, False])
        self.assertEqual(settings["listener"][0]["listen"], f"0.0.0.0:{service['spec']['ports'][0]['port']}")
