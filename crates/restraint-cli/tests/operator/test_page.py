"""The admin page in Chromium. With SCREENSHOTS set to a folder, each test leaves its last view there."""

import os
import re
import shutil
import signal
import subprocess
import time

from playwright.sync_api import expect, sync_playwright
from stage import BINARY, PATIENCE, TOKEN, Stage, eventually, routed, send

expect.set_options(timeout=PATIENCE * 1000)
DESKTOP, PHONE = {"width": 1280, "height": 800}, {"width": 390, "height": 720}


class Page(Stage):
    @classmethod
    def setUpClass(cls):
        playwright = cls.enterClassContext(sync_playwright())
        cls.browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))

    def open(self, proxy, viewport=DESKTOP):
        """Opens the page, which must then raise no error and fetch nothing from elsewhere."""
        context = self.browser.new_context(viewport=viewport, permissions=["clipboard-read", "clipboard-write"])
        self.addCleanup(context.close)
        page, origin, faults = context.new_page(), f"http://{proxy.admin}/", []
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda request: request.url.startswith(origin) or faults.append(request.url))
        self.addCleanup(lambda: self.assertEqual(faults, []))
        page.goto(origin)
        expect(page.locator("#status")).to_have_text("live")
        self.page = page
        return page

    def tearDown(self):
        if folder := os.environ.get("SCREENSHOTS"):
            self.page.screenshot(path=f"{folder}/{self._testMethodName}.png")

    def named(self, selector, name):
        return self.page.locator(selector).filter(has=self.page.get_by_text(name, exact=True))

    def open_control(self, dependency, button):
        row = self.named(".dependency", dependency)
        if row.get_attribute("open") is None:
            row.locator("summary").click()
        row.get_by_role("button", name=button).click()

    def confirm(self, choice, token=TOKEN):
        self.page.get_by_role("radio", name=re.compile(f"^{choice}")).check()
        self.page.get_by_label("Admin token").fill(token)
        self.page.get_by_role("button", name="Confirm").click()

    def many(self, upstream, **others):
        return self.proxy(routed({f"dep{n:02}": [[upstream.url]] for n in range(1, 31)} | others))

    def test_a_failure_that_began_before_the_page_was_opened_has_its_start_and_its_history(self):
        upstream = self.upstream()
        proxy = self.proxy(routed({"stock": [[upstream.url]]}))
        self.traffic(proxy, "/stock")
        time.sleep(3)
        upstream.status, began = lambda path: 503, time.time()
        time.sleep(10)

        self.open(proxy)
        incident = self.named(".incident", "stock")
        self.assertAlmostEqual(proxy.get("/recent")["problems"][0]["since"] / 1000, began, delta=4)
        self.assertRegex(incident.inner_text(), r"Failing since \d\d:\d\d:\d\d \(\d+ s\)")
        self.assertIn("503 Service Unavailable", incident.inner_text())
        self.assertGreater(incident.locator("path.failed").get_attribute("d").count("L"), 5)

    def test_a_hang_a_dead_replica_a_routes_circuit_and_slowness_are_flagged_and_health_is_not(self):
        hung, slow, broken, well = (self.upstream() for _ in range(4))
        dead = f"http://{self.dead_address()}"
        own_circuit = "[[listener.route]]\npath = '/pay'\ndependency = 'routes'\n"
        own_circuit += "breaker = { per = 'operation', consecutive_failures = 3 }\n"
        urls = {"hung": [hung.url], "slow": [slow.url], "routes": [broken.url], "half": [well.url, dead], "well": [well.url]}
        proxy = self.proxy(routed({name: [it] for name, it in urls.items()}) + own_circuit)
        self.traffic(proxy, "/hung", "/slow", "/routes", "/pay", "/well")
        page = self.open(proxy)
        time.sleep(4)
        expect(page.locator("#headline")).to_have_text("Nothing is failing")

        hung.delay, slow.delay, broken.status = 600, 2, lambda path: 503 if path == "/pay" else 200
        self.traffic(proxy, "/half")
        began, took = time.monotonic(), {}
        signs = {"hung": "Not answering", "slow": "Answers take 2", "routes": "A route's circuit is open", "half": dead}

        def all_are_flagged():
            cards = {text.split()[0]: text for text in page.locator(".incident").all_text_contents()}
            for name, sign in signs.items():
                if sign in cards.get(name, ""):
                    took.setdefault(name, round(time.monotonic() - began, 1))
            return len(took) == len(signs)

        eventually("each flag", all_are_flagged)
        print("seconds until flagged:", took)
        # The aim is 5 s. The rest is for a busy machine.
        self.assertLess(max(took.values()), 15)
        expect(self.named("summary", "slow").locator("[data-show=median]")).to_have_text(re.compile(r"^2(\.\d)? s$"))
        expect(self.named("summary", "well")).to_contain_text("Healthy")

    def test_one_failing_dependency_of_thirty_is_named_on_the_first_screen_and_in_the_title(self):
        good, bad = self.upstream(), self.upstream()
        bad.status = lambda path: 500
        proxy = self.many(good, dep27=[[bad.url]])
        self.traffic(proxy, "/dep01", "/dep27")
        for viewport in [PHONE, DESKTOP]:
            page = self.open(proxy, viewport)
            expect(page).to_have_title(re.compile("dep27: failing"))
            expect(page.locator("#headline")).to_have_text("dep27 needs attention")
            expect(page.locator(".incident li").first).to_be_in_viewport(ratio=1)
        page.get_by_role("button", name="Details and controls").click()
        expect(self.named(".dependency", "dep27").get_by_role("button", name="Change circuit")).to_be_in_viewport()

    def test_keys_change_nothing_until_the_change_is_confirmed(self):
        proxy = self.proxy(routed({"stock": [[self.upstream().url]]}))
        page = self.open(proxy)
        for button, choice in [("Change circuit", "Forced open"), ("Change shedding", "All sheddable work")]:
            before = proxy.get("/recent")["changes"]
            self.open_control("stock", button)
            page.get_by_label("Admin token").fill(TOKEN)
            page.get_by_role("radio", checked=True).focus()
            for key in ["ArrowDown", "End", "ArrowDown", "Space", "Escape", "ArrowDown", "End"]:
                page.keyboard.press(key)
            page.wait_for_timeout(1000)
            self.assertEqual(proxy.get("/recent")["changes"], before)
            self.open_control("stock", button)
            self.confirm(choice)
            expect(page.locator("#toast")).to_contain_text(choice)
        state = proxy.get("/state")["dependencies"][0]
        self.assertEqual(state["upstreams"][0]["breaker"]["mode"], "forced-open")
        self.assertEqual(state["admission"]["shed_below"], "normal")

    def test_a_wrong_token_a_lost_reply_and_a_stopped_proxy_each_get_a_true_message_in_view(self):
        proxy = self.many(self.upstream())
        page = self.open(proxy, PHONE)
        message = page.locator("#control-message")
        mode = lambda: proxy.get("/state")["dependencies"][29]["upstreams"][0]["breaker"]["mode"]
        self.open_control("dep30", "Change circuit")
        self.assertGreater(page.evaluate("scrollY"), 1000)

        def lose_reply(route):
            route.fetch()
            route.abort()

        for token, network, text, result in [
            ("wrong", None, "Nothing was changed. The admin token is missing or wrong", "automatic"),
            ("“sesame”", None, "Nothing was changed. A token has only ASCII", "automatic"),
            (TOKEN, lambda route: route.abort(), "the change is not in force", "automatic"),
            (TOKEN, lose_reply, "the change is in force", "forced-open"),
        ]:
            if network:
                page.route("**/breaker", network, times=1)
            self.confirm("Forced open", token)
            expect(message).to_contain_text(text)
            expect(message).to_be_in_viewport(ratio=1)
            self.assertEqual(mode(), result)

        # A proxy that is frozen takes connections, and one that has ended refuses them.
        for stop in [signal.SIGSTOP, signal.SIGKILL]:
            proxy.process.send_signal(stop)
            expect(page.locator("#unreachable")).to_contain_text("The proxy does not answer")
            expect(page.locator("#unreachable")).to_be_in_viewport(ratio=1)
        self.confirm("Automatic")
        expect(message).to_contain_text("may or may not have been made")

    def test_the_page_follows_another_operator_and_says_who_is_refusing_and_why(self):
        proxy = self.proxy(routed({"stock": [[self.upstream().url]]}))
        self.traffic(proxy, "/stock")
        page = self.open(proxy)
        self.open_control("stock", "Change shedding")
        proxy.change("/shed", dependency="stock", below="critical", by="Ann", reason="the database is failing over")
        expect(page.locator("dialog")).to_contain_text("In force now: All but critical work")
        page.get_by_role("button", name="Close").click()
        expect(page.locator("[data-show=shedding]")).to_have_text("All but critical work")

        self.assertEqual(send(proxy.listeners[0], "/stock")[0], 503)
        incident = self.named(".incident", "stock")
        expect(incident).to_contain_text(re.compile("An operator is shedding work.*Ann.*failing over", re.S))
        expect(incident.locator(".legend")).to_contain_text("refused on purpose")
        page.wait_for_timeout(2000)
        self.assertEqual(page.locator("#headline").inner_text(), "stock: an operator is shedding work")

        proxy.change("/shed", dependency="stock", below="sheddable")
        expect(incident).to_have_count(0)
        expect(page.locator("#earlier li")).to_have_count(2)

    def test_on_a_phone_a_name_and_its_control_fit_together(self):
        name = "a-dependency-with-a-name-that-is-long-and-has_no_end_to_speak_of"
        url = f"{self.upstream().url}/a/prefix/that/is/long/too/and/longer/still"
        proxy = self.proxy(routed({name: [[url]]}))
        self.traffic(proxy, f"/{name}")
        page = self.open(proxy, PHONE)
        page.locator("summary").click()
        button = page.get_by_role("button", name="Change circuit")
        button.scroll_into_view_if_needed()
        expect(button).to_be_in_viewport(ratio=1)
        expect(page.locator(".upstreams code")).to_be_in_viewport(ratio=1)
        self.assertEqual(page.evaluate("document.documentElement.scrollWidth"), PHONE["width"])
        button.click()
        expect(page.locator("#control-title")).to_contain_text(name)
        expect(page.get_by_role("button", name="Confirm")).to_be_in_viewport(ratio=1)

    def test_a_run_that_needs_a_person_has_a_command_that_works_when_pasted(self):
        store = self.store("-<b>Ann's order</b> $7")
        proxy = self.proxy(f"runs = '{store}'\n" + routed({"stock": [[self.upstream().url]]}))
        page = self.open(proxy, PHONE)
        expect(page.locator("#headline")).to_have_text("A person is needed for 1 durable run")
        expect(page.locator("b")).to_have_count(0)
        self.assertEqual(page.evaluate("document.documentElement.scrollWidth"), PHONE["width"])
        command = self.named(".command", "If the write happened")
        command.get_by_role("button").click()
        expect(command).to_contain_text("Copied")
        path = {"PATH": f"{BINARY.parent}:{os.environ['PATH']}"}
        pasted = page.evaluate("navigator.clipboard.readText()")
        subprocess.run(pasted, shell=True, check=True, env=path, cwd="/", capture_output=True)
        self.assertFalse(proxy.get("/runs")[0]["needs_person"])

    def test_the_page_says_where_the_proxy_only_observes_and_where_it_injects_faults(self):
        good, bad = self.upstream(), self.upstream()
        bad.status = lambda path: 503 if path == "/new/bad" else 200
        settings = routed({"new": [[bad.url], "mode = 'observe'"], "stock": [[good.url]]})
        proxy = self.proxy(settings + "faults = [{ share = 1, status = 503 }]")
        self.traffic(proxy, "/new", "/new/bad", "/stock")
        page = self.open(proxy, PHONE)
        expect(self.named(".incident", "new")).to_contain_text(re.compile(r"Only observing.*would have retried \d", re.S))
        expect(self.named(".incident", "stock")).to_contain_text(re.compile("Failing.*Injecting faults.*100% get a 503", re.S))
        page.mouse.wheel(0, 5000)
        for badge in ["#rehearsing", "#observing"]:
            expect(page.locator(badge)).to_be_in_viewport(ratio=1)

    def test_names_and_reasons_stay_text(self):
        name, upstream = "<img/src=x/onerror=alert(1)>", self.upstream()
        proxy = self.proxy(routed({name: [[upstream.url]]}))
        proxy.change("/breaker", dependency=name, mode="forced-open", by="<b>Ann</b>", reason="<img src=y>")
        page = self.open(proxy)
        expect(page.locator(".incident")).to_contain_text("<b>Ann</b>: “<img src=y>”")
        self.open_control(name, "Change circuit")
        expect(page.locator("#control-title")).to_contain_text(name)
        expect(page.locator("img, b")).to_have_count(0)
