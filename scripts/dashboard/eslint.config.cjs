// CommonJS, because only `require` looks in NODE_PATH, where scripts/check-dashboard puts the tools.
const { configs } = require("@eslint/js");

const MARKUP = ["innerHTML", "outerHTML", "insertAdjacentHTML", "setHTMLUnsafe", "srcdoc"];

module.exports = [
  configs.recommended,
  {
    rules: {
      // The type checker knows the browser's globals.
      "no-undef": "off",
      "no-eval": "error",
      "no-implied-eval": "error",
      "no-new-func": "error",
      "no-var": "error",
      "prefer-const": "error",
      eqeqeq: "error",
      "no-restricted-properties": [
        "error",
        ...MARKUP.map((property) => ({ property, message: "Clients' text must stay text." })),
      ],
    },
  },
];
