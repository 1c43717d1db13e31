#include "Ptx/Lexer.h"

#include "Support/Error.h"

#include <algorithm>

namespace raddle::sim {

static bool isDigit(char c) { return c >= '0' && c <= '9'; }

static bool isNamePart(char c) {
  return isDigit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') ||
         c == '_' || c == '$';
}

void Lexer::skipSpace() {
  for (;;) {
    char c = peek();
    size_t end = position + 1;
    if (c == '/' && peek(1) == '/') {
      end = std::min(text.find('\n', position), text.size());
    } else if (c == '/' && peek(1) == '*') {
      end = text.find("*/", position + 2);
      if (end == std::string_view::npos)
        rejectPtx(line, "the comment never ends");
      end += 2;
    } else if (c != ' ' && c != '\t' && c != '\r' && c != '\n') {
      return;
    }
    for (; position < end; ++position)
      line += text[position] == '\n';
  }
}

Token::Kind Lexer::scan() {
  if (position == text.size())
    return Token::End;
  char first = text[position++];
  if (first == '"') {
    for (; peek() != '"'; position += peek() == '\\' ? 2 : 1)
      if (!peek() || peek() == '\n')
        rejectPtx(line, "the string never ends");
    ++position;
    return Token::String;
  }
  if (isDigit(first)) {
    bool decimal = first != '0' || isDigit(peek()) || peek() == '.';
    auto isExponentSign = [&] {
      return decimal && (peek() == '-' || peek() == '+') &&
             (text[position - 1] == 'e' || text[position - 1] == 'E');
    };
    while (isNamePart(peek()) || peek() == '.' || isExponentSign())
      ++position;
    return Token::Number;
  }
  if (first == '.') {
    while (isNamePart(peek()) || (peek() == ':' && peek(1) == ':'))
      position += peek() == ':' ? 2 : 1;
    return Token::Directive;
  }
  if (first == '%' || isNamePart(first)) {
    while (isNamePart(peek()))
      ++position;
    return Token::Word;
  }
  if (first < '!' || first > '~')
    rejectPtx(line, concat("unexpected byte ", hex(uint8_t(first))));
  return Token::Punctuation;
}

Token Lexer::next() {
  skipSpace();
  size_t start = position;
  Token::Kind kind = scan();
  return {kind, text.substr(start, position - start), line};
}

} // namespace raddle::sim
