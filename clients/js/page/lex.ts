import { getDefaults, Lexer, Tokenizer, type Token } from "marked";

/** GitHub's Markdown also strikes between single tildes, which prose uses for ranges and "about". */
class ProseTokenizer extends Tokenizer {
  override del(...input: Parameters<Tokenizer["del"]>) {
    return input[0].startsWith("~~") ? super.del(...input) : undefined;
  }
}

export function lex(text: string): Token[] {
  return Lexer.lex(text, { ...getDefaults(), tokenizer: new ProseTokenizer() });
}
