"""Text from a model or a runtime is escaped, so that it stays text in Markdown."""

from difftest.artifacts.describe import cell, fenced, plain


def test_markup_mentions_and_links_become_code():
    assert plain("see @someone, #12 and <b>x</b>.") == "see `@someone`, `#12` and `<b>x</b>`."
    assert cell("a|b `c` www.x.org") == "`a\\|b` `` `c` `` `www.x.org`"


def test_text_cannot_leave_its_code_block():
    assert fenced("a\n```\n# b") == "````text\na\n```\n# b\n````"
