"""The page of `serve`, in a real browser. Races are staged by holding requests back, and not by timing."""

import json
import re
import shutil
import threading
from itertools import combinations

import pytest
import uvicorn
from pillow_heif import register_heif_opener
from playwright.sync_api import expect

import kbtools
from kbtools.workspace.workspace import Workspace
from vqa_models.reply import empty_evidence
from vqa_models.vlm.answers import Proposal
from vqa_models.vlm.labels import CachedLabeller
from vqa_models.vlm.model import VisionLanguageModel
from vqa_models.web.server import _listen, create_app

MARKUP = "<img/src=x/onerror=document.title=1>"
EATS = "What does this animal eat?"
PHONE = {"width": 390, "height": 700}
expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def url(demo_result, tmp_path_factory):
    """The demo, with a pair of runs, a concept of many edges, and a `vlm` that knowledge corrects."""
    folder = tmp_path_factory.mktemp("page")
    workspace = Workspace(shutil.copytree(demo_result["workspace"], folder / "workspace"))
    for knowledge, epochs in (("none", 1), ("kge", 2)):
        kbtools.vqa_train(workspace, "mlp", knowledge, epochs=epochs)
    facts = [f"hub,HasA,part {n}" for n in range(40)] + [f"kind {n},IsA,hub" for n in range(25)] + [f"cat,IsA,{MARKUP}"]
    (folder / "facts.csv").write_text("\n".join(["start,relation,end", *facts]))
    kbtools.graph_add(workspace, folder / "facts.csv")
    articles = [
        {
            "title": "Giraffe",
            "text": "It is tall. The giraffe is an animal that eats leaves.",
            "url": "https://a.example",
        },
        {"title": MARKUP, "text": "A cat is a small animal."},
    ]
    (folder / "articles.jsonl").write_text("\n".join(map(json.dumps, articles)))
    kbtools.build_wikipedia(workspace, folder / "articles.jsonl")

    server = uvicorn.Server(uvicorn.Config(create_app(workspace), log_config=None, lifespan="off", ws="none"))
    with pytest.MonkeyPatch.context() as patch, _listen("127.0.0.1", 0) as listener:
        proposals = [Proposal("pizza", 0.35), Proposal("leaves", 0.3)]
        patch.setattr(VisionLanguageModel, "propose_batch", lambda self, queries: [proposals] * len(queries))
        patch.setattr(VisionLanguageModel, "score_batch", lambda self, candidates: [1e-9] * len(candidates))
        patch.setattr(CachedLabeller, "_label", lambda self, photos: [("giraffe", "sky")] * len(photos))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        yield f"http://127.0.0.1:{listener.getsockname()[1]}/"
        server.should_exit = True
        thread.join()


@pytest.fixture(scope="module")
def tab(browser):
    return browser.new_page()  # shared, since a new one takes longer than most tests


@pytest.fixture
def page(tab, url):
    """The page, just opened. No test may leave a script's error, markup from a text, or a request to another site."""
    errors, requested = [], []
    listeners = {"pageerror": lambda error: errors.append(error), "request": lambda each: requested.append(each.url)}
    for event, listener in listeners.items():
        tab.on(event, listener)
    tab.set_viewport_size({"width": 1280, "height": 800})
    tab.goto(url)
    expect(tab.locator("#run")).to_have_value("demo")
    yield tab
    assert (errors, tab.locator("img").count()) == ([], 1)
    assert all(each.startswith((url, "data:")) for each in requested)
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    tab.unroute_all(behavior="ignoreErrors")


@pytest.fixture
def choose(page, photo):
    def choose(name="a.jpg", content=None):
        page.set_input_files("#file", {"name": name, "mimeType": "image/jpeg", "buffer": content or photo()})

    return choose


def submit(page, form, text):
    page.fill(f"#{form} input", text)
    page.press(f"#{form} input", "Enter")


def ask(page, run, question=EATS):
    page.select_option("#run", run)
    submit(page, "ask", question)
    expect(page.locator("#reply h2")).to_have_text(question)


def hold(page, pattern):
    """Hold back the requests that match. Returns a function that waits for the first and returns its route."""
    held = []
    page.route(re.compile(pattern), lambda route: held.append(route))

    def first():
        while not held:
            page.wait_for_timeout(10)
        return held[0]

    return first


def test_vlm_answers_with_and_without_knowledge_and_links_its_evidence(page, choose):
    choose()
    ask(page, "vlm")
    expect(page.locator("#run-description")).to_contain_text("pretrained vision-language model")
    expect(page.locator(".side")).to_contain_text(["Without knowledgepizza", "With knowledgeleaves"])
    expect(page.locator(".verdict")).to_have_text("Knowledge changed the answer.")
    expect(page.locator(".edge.counted title")).to_contain_text(["giraffe Desires lea"])
    page.click(".node.photo")
    expect(page.locator("#edges h2")).to_have_text("giraffe")
    page.go_back()
    page.click("#reply a:text-is('Giraffe')")
    expect(page.locator("mark")).to_have_text("The giraffe is an animal that eats leaves.")
    expect(page.locator("mark")).to_be_focused()
    expect(page.get_by_text("Open on a.example")).to_have_attribute("href", "https://a.example")


def test_a_trained_run_is_set_beside_its_twin_and_claims_no_facts(page, choose):
    choose()
    ask(page, "mlp-kge")
    expect(page.locator(".side.plain")).to_contain_text(re.compile("From mlp-none, a separate run.* too: epochs[.]"))
    ask(page, "demo")
    expect(page.locator(".side.plain")).to_contain_text("cannot answer without")
    expect(page.locator("#reply")).to_contain_text("related, but not read by the model")
    expect(page.locator(".answer")).to_have_count(5)
    expect(page.locator(".box").first).to_contain_text("cat")
    expect(page.locator(".edge.counted")).to_have_count(0)
    page.select_option("#run", "mlp-none")
    expect(page.locator("#reply h2")).to_have_text("Now ask a question")
    expect(page.locator(".answer, .box")).to_have_count(0)
    ask(page, "mlp-none")
    expect(page.locator(".side h3")).to_have_text(["Answer"])


def test_a_slow_earlier_reply_is_never_shown(page, choose):
    choose()
    slow = hold(page, "api/ask.*run=demo")
    submit(page, "ask", "Where does it live?")
    request = slow()
    reply = request.fetch()
    assert reply.json()["evidence"]["objects"]
    ask(page, "vlm")
    request.fulfill(response=reply)
    page.evaluate("fetch('api/runs')")  # by its end, the page has had the reply
    expect(page.locator("#reply h2")).to_have_text(EATS)
    expect(page.locator(".box")).to_have_count(0)


def test_the_photo_chosen_last_stays_and_enter_waits_for_it(page, choose):
    large, small = hold(page, "name=large"), hold(page, "name=small")
    choose("large.jpg")
    large()
    choose("small.jpg")
    submit(page, "ask", EATS)
    small().continue_()
    expect(page.locator("#reply h2")).to_have_text(EATS)
    with page.expect_response(re.compile("name=large")):
        large().continue_()
    page.evaluate("fetch('api/runs')")
    expect(page.locator("#photo-name")).to_have_text("small.jpg")
    expect(page.locator("#reply h2")).to_have_text(EATS)


def test_a_phones_photo_opens_and_a_bad_file_does_not_replace_it(page, choose, photo):
    register_heif_opener()
    choose("IMG_1.HEIC", photo(format="HEIF"))
    ask(page, "demo")
    choose("notes.jpg", b"text")
    expect(page.locator("#photo-status")).to_contain_text("notes.jpg is not a photo")
    expect(page.locator("#photo-name")).to_have_text("IMG_1.HEIC")
    expect(page.locator(".answer")).to_have_count(5)


def test_back_and_reload_keep_the_photo_and_the_answer_until_it_is_removed(page, choose):
    choose()
    ask(page, "vlm")
    answered = page.url
    page.click("#reply .chip:text-is('giraffe')")
    page.reload()
    expect(page.locator("#edges h2")).to_have_text("giraffe")
    page.click("#ask-tab")
    expect(page).to_have_url(answered)
    expect(page.locator(".side.best")).to_contain_text("leaves")
    expect(page.locator("#photo")).to_be_visible()
    expect(page.locator("#run")).to_have_value("vlm")
    page.click("#remove")
    expect(page.locator("#drop")).to_be_visible()
    page.go_back()
    expect(page.locator("#reply .error")).to_contain_text("Choose it again")


def test_the_concept_browser_pages_filters_and_suggests(page):
    page.click("#concepts-tab")
    submit(page, "browse", "hubb")
    page.click("#edges a:text-is('hub')")
    expect(page.locator("#edges")).to_contain_text("Facts 1 to 30 of 65")
    facts = set(page.locator("#edges li").all_inner_texts())
    for summary in ("31 to 60", "61 to 65"):
        page.click("a:text-is('Next')")
        expect(page.locator("#edges")).to_contain_text(summary)
        facts.update(page.locator("#edges li").all_inner_texts())
    assert len(facts) == 65
    page.select_option("#relation", label="HasA (40)")
    expect(page.locator("#edges")).to_contain_text("Facts 1 to 30 of 40")
    page.select_option("#direction", "in")
    expect(page.locator("#edges")).to_contain_text("No fact matches")
    expect(page.locator("#relation option")).to_have_text(["All (25)", "IsA (25)", "HasA (0)"])
    page.go_back()
    expect(page.locator("#edges")).to_contain_text("of 40")
    expect(page.locator("#direction")).to_have_value("")


def test_text_stays_text(page):
    for tab, form, panel in (("concepts", "browse", "#edges"), ("wikipedia", "search", "#sentences")):
        page.click(f"#{tab}-tab")
        submit(page, form, "cat")
        page.locator(panel).get_by_role("link", name=MARKUP).click()
        expect(page.locator(f"{panel} h2")).to_have_text(MARKUP)


def test_a_stopped_server_is_named_and_the_next_try_works(page):
    page.click("#concepts-tab")
    page.route("**/api/edges*", lambda route: route.abort("connectionrefused"))
    submit(page, "browse", "cat")
    expect(page.locator("#edges .error")).to_contain_text("The server does not answer")
    page.unroute("**/api/edges*")
    submit(page, "browse", "cat")
    expect(page.locator("#edges h2")).to_have_text("cat")


def test_on_a_phone_by_keyboard_the_reply_and_each_concept_come_into_view(page, choose):
    page.set_viewport_size(PHONE)
    choose("a-very-long-name-" * 6 + ".jpg")
    ask(page, "vlm")
    expect(page.locator(".side.best")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    expect(page.locator(".node").first).to_be_attached()
    for _ in range(3):  # the button, the run, and the first concept of the picture
        page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.locator("#edges h2")).to_be_focused()
    page.keyboard.press("Tab")
    page.keyboard.press("Tab")
    followed = page.locator(":focus").inner_text()
    page.keyboard.press("Enter")
    expect(page.locator("#edges h2:focus")).to_have_text(followed)
    expect(page.locator("#edges h2")).to_be_in_viewport()
    page.go_back()
    page.go_back()
    expect(page.locator(".node:focus")).to_be_in_viewport()


def test_labels_are_legible_and_stay_on_the_photo(page, choose):
    def crowd(route):
        reply = route.fetch().json()
        boxes = [[0, 0, 0.5, 0.7]] * 3 + [[0.9, 0.7, 1, 0.75]]
        objects = [{"label": "a very long label " * 2, "weight": 0.1**n, "box": box} for n, box in enumerate(boxes)]
        route.fulfill(json=reply | {"evidence": reply["evidence"] | {"objects": objects}})

    page.set_viewport_size(PHONE)
    page.route("**/api/ask*", crowd)
    choose()
    ask(page, "demo")
    rectangles = "(all) => all.map((each) => each.getBoundingClientRect().toJSON())"
    photo, *labels = page.locator("#photo, .box span:visible").evaluate_all(rectangles)
    assert len(labels) == 4
    assert all(each["right"] <= photo["right"] + 1 and each["bottom"] <= photo["bottom"] + 1 for each in labels)
    assert all(a["bottom"] <= b["top"] for a, b in combinations(labels, 2))
    assert page.evaluate("document.documentElement.scrollWidth") == PHONE["width"]
    expect(page.locator(".box").last).to_have_css("opacity", "1")
    expect(page.locator(".box span").last).to_have_css("background-color", "rgb(255, 216, 77)")


def test_pointing_at_a_programs_step_boxes_its_objects(page, choose):
    objects = [
        {"label": label, "weight": None, "box": [0, n / 3, 0.3, 0.7]} for n, label in enumerate(["cube", "ball"])
    ]
    steps = [{"step": "Filter[ball]", "objects": [1], "answer": None}, {"step": "Count", "objects": [], "answer": "1"}]
    evidence = empty_evidence() | {"used": ["program", "steps", "objects"], "program": "Count(Filter[ball])"}
    evidence |= {"steps": steps, "objects": objects, "features": {}}
    reply = {"answers": [{"answer": "1", "score": 1}], "evidence": evidence, "paths": []}
    page.route("**/api/ask*", lambda route: route.fulfill(json=reply))
    choose()
    ask(page, "mlp-none")
    expect(page.locator(".box")).to_have_text(["cube", "ball"])
    page.get_by_role("button", name="Filter[ball]").focus()
    expect(page.locator(".box")).to_have_text(["ball"])
