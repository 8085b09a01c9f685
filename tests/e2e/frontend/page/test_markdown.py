"""An answer's text: Markdown, maths, and what must stay as it was written."""

from playwright.sync_api import expect

AS_WRITTEN = [
    "2*3*4 = 24, x**2 + y**2 and (a+b)*(c+d)*e",
    r"C:\Users\me\.config, \\host\share\_old and \d+\.\d+",
    "From $5 to $10, or US$7 and $8.50. Set $HOME/$USER",
    "10~20 km or 30~40 km, __init__.py and ^[a-z]",
    "Ann Lee\n1 High Street\nLeeds",
    "<b>a</b> <script>b()</script> [c](javascript:void(0))",
]


def test_no_character_is_lost(tab):
    answer = tab.answer_to("echo " + "\n\n".join(AS_WRITTEN))
    assert answer.locator("p").all_inner_texts() == AS_WRITTEN
    expect(answer.locator("p > :not(br)")).to_have_count(0)

    answer = tab.answer_to(
        "echo A claim[^1].\n\n[^1]: Its source.\n\n[^2]: A spare.\n\n[Tip]: rest"
    )
    expect(answer.locator("sup")).to_have_text("[1]")
    expect(answer.locator(".footnote")).to_have_text(
        ["[1]Its source.", "[2]A spare.", "[Tip]: rest"]
    )


def test_maths_is_typeset_and_only_then_loaded(tab):
    loaded = "performance.getEntries().filter(({ name }) => /temml|woff/.test(name)).length"
    tab.answer_to(r"echo It costs $5, or $6 \[1\].")
    assert tab.page.evaluate(loaded) == 0

    wide = "+".join(["x^2"] * 60)
    formulas = [
        "x^2",
        r"\vec v",
        r"\{1, 2\}",
        r"\begin{matrix} a \\" "\n=\n" r"- b\end{matrix}",
        wide,
    ]
    text = "\\({}\\) and \\[ {} \\] for $5 and ${}$:\n$$\n{}\n$$\n$${}$$ is wide. $\\nope$"
    answer = tab.answer_to("echo " + text.format(*formulas))
    expect(answer.locator("math annotation")).to_have_text(formulas)
    expect(answer.locator("mtr")).to_have_count(2)
    expect(answer).to_contain_text(r"is wide. \nope")
    assert tab.page.evaluate(loaded) > 0
    tab.fits()


def test_chinese_emphasis_links_and_tables(tab):
    row = "|" + "这是一段比较长的中文说明|" * 4
    table = f"{row}x|\n{'|---' * 5}|\n{row}a<br>b|"
    text = "**注意：**这个操作**不可**撤销，见https://example.com/docs。然后 ~~5~6~~ **A**pple"  # noqa: RUF001
    answer = tab.answer_to(f"echo {text}\n\n{table}")
    expect(answer.locator("strong")).to_have_text(["注意：", "不可", "A"])  # noqa: RUF001
    expect(answer.get_by_role("link")).to_have_attribute("href", "https://example.com/docs")
    expect(answer.locator("del")).to_have_text("5~6")
    assert answer.locator("td").last.inner_text() == "a\nb"
    assert answer.locator("td").first.bounding_box()["width"] > 80
    assert answer.locator(".table").evaluate("t => t.scrollWidth > t.clientWidth") == tab.is_phone
    tab.fits()


def test_nothing_is_fetched(context, tab, server):
    requests = []
    context.on("request", lambda request: requests.append(request.url))
    image = f"{server.url}pixel.png"
    tex = rf"$\includegraphics{{{image}}}$ $\href{{{image}}}{{a}}$ $x$"
    answer = tab.answer_to(f'echo <img src="{image}"> ![c]({image}) {tex}')
    expect(answer.locator("math")).to_have_count(1)
    expect(answer.locator("img")).to_have_count(0)
    expect(answer.get_by_role("link", name="Image: c")).to_have_attribute("href", image)
    assert image not in requests
    assert all(url.startswith(server.url) for url in requests)


def test_it_is_the_same_streamed_as_whole(tab):
    text = (
        "# Title\r\n\r\n1. a\n\n2. b\n   - c\n\n3. [d][e]\n\n| x | y |\n|---|--:|\n| 1 | 2 |\n\n"
        "```py\nif a:\n\n\tb()\n```\n\n> q\nlazy\n\nSetext\n---\n\n- [x] f\n\n[e]: https://a.test/"
    )
    streamed = tab.answer_to(f"type {text}").element_handle()
    whole = tab.answer_to(f"echo {text}")
    assert whole.evaluate("(one, other) => one.isEqualNode(other)", streamed)
    expect(whole.locator("ol > li")).to_have_count(3)
    expect(whole.get_by_role("link")).to_have_text("d")
    expect(whole.get_by_role("checkbox")).to_be_checked()


def test_the_page_takes_input_during_20000_tokens(tab):
    tab.send(f"long {'markdown' if tab.is_phone else 'paragraph'}")
    tab.page.locator(".markdown strong").first.wait_for()
    tab.page.keyboard.type("still here")
    expect(tab.box).to_have_value("still here")
    # The run stands at its gate, so all of that was typed before the answer ended.
    tab.release()
    tab.ends("completed")
    assert tab.answers.inner_text().split() == [f"w{number}" for number in range(20_000)]
    expect(tab.page.locator(".assistant .actions")).to_be_in_viewport()


def test_a_bar_in_a_cell_loses_no_text(tab):
    rows = ["| `a || b` | or |", r"| $|x|$ | \(P(a|b)\) |", "| $5 | c | $6 |", r"| d \| e | f |"]
    answer = tab.answer_to("echo " + "\n".join(["| A | B |", "|-|-|", *rows]))
    expect(answer.locator("td code")).to_have_text("a || b")
    expect(answer.locator("td annotation")).to_have_text(["|x|", "P(a|b)"])
    plain = answer.locator("td:not(:has(*))")
    expect(plain).to_have_text(["or", "$5", "c | $6", "d | e", "f"])


def test_blocks_as_models_write_them(tab):
    readme = "# Use\n```py\nrun()\n```\nDone"
    formula = "\\begin{align}\na &= b \\\\\nc &= d\n\\end{align}"
    answer = tab.answer_to(f"type Here:\n```markdown\n{readme}\n```\nAfter\n{formula}\n\nשבת.")
    assert answer.locator("pre").all_inner_texts() == [readme]
    expect(answer.locator("annotation")).to_have_text(formula)
    expect(answer.locator("p:dir(ltr)")).to_have_text(["Here:", "After"])
    expect(answer.locator("p:dir(rtl)")).to_have_count(1)


def test_a_list_keeps_its_numbers_unless_they_are_all_alike(tab):
    answer = tab.answer_to("echo 3. a\n2. b\n   1. c\n   1. d\n7. e")
    # An item without a value counts on from the one before.
    assert answer.locator("li").evaluate_all("all => all.map(li => li.value)") == [0, 2, 0, 0, 7]
    expect(answer.locator("ol").first).to_have_attribute("start", "3")
