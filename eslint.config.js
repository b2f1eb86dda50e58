import js from "@eslint/js";
import { defineConfig } from "eslint/config";
import globals from "globals";
import typescript from "typescript-eslint";

export default defineConfig(
  { ignores: ["**/dist", "**/openapi.ts", "bin", ".tools"] },
  js.configs.recommended,
  { files: ["internal/server/console/assets/*.js"], languageOptions: { globals: globals.browser } },
  { files: ["clients/typescript/**", "**/testdata/**"], languageOptions: { globals: globals.node } },
  { files: ["**/*.ts"], extends: [typescript.configs.recommended] },
);
